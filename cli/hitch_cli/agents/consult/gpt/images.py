"""Fetches a reply's images through the page, keeps them with the run, and copies them if asked."""

from collections.abc import Sequence
from pathlib import Path

from hitch.browser import messages
from hitch.common import filetypes
from hitch.common.errors import Code, HitchError
from hitch.gate.review import review_changes
from hitch.workspace.changeset import Change, FileContent
from hitch.workspace.paths import walk_path
from hitch.workspace.root import FileKind
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.browser.drivers import BrowserDriver
from hitch_cli.agents.consult.gpt.store import GptRun, GptStore, ImageArtifact, sha256
from hitch_cli.deploy.host_journal import HostJournal

MAX_IMAGES = 4
MAX_BYTES = 25 * 1024**2


def check_output_dir(workdir: AgentWorkdir, output_dir: str, run_id: str) -> None:
    """Refuses a folder that could not be written, before anything is sent to ChatGPT."""
    change = _image_change(workdir, output_dir, f"{run_id}-1.png", b"")
    for refusal in review_changes(workdir.workspace, [change]).refused:
        raise refusal.error


def collect_images(
    store: GptStore, driver: BrowserDriver, run: GptRun, reply: messages.ChatTurn
) -> tuple[tuple[ImageArtifact, ...], list[str]]:
    """Returns the saved images, and notes on whatever went wrong."""
    stem, key = store.folder(run.id) / run.id, run.conversation_id
    urls = list(dict.fromkeys(reply.images))
    kept, notes = [], []
    if len(urls) > MAX_IMAGES:
        notes.append(f"The reply has {len(urls)} images, and {MAX_IMAGES} are the most to be kept.")
    for number, url in enumerate(urls[:MAX_IMAGES], start=1):
        try:
            kept.append(_save_image(f"{stem}-{number}", driver.image(key, url).data))
        except HitchError as error:
            notes.append(f"Image {number} could not be fetched: {error.message}")
    if not kept:
        try:
            kept.append(_save_image(f"{stem}-screenshot", driver.screenshot(key).data, True))
            notes.append("No image could be fetched, so this is a screenshot of the page.")
        except HitchError as error:
            notes.append(f"There is neither an image nor a screenshot: {error.message}")
    # A screenshot is never copied: it shows the owner's sidebar, and is not what was asked for.
    elif run.output_dir:
        try:
            kept = _copy_to_workspace(store, run, run.output_dir, kept)
        except HitchError as error:
            notes.append(f"Nothing was written to output_dir: {error.message}")
    return tuple(kept), notes


def _save_image(stem: str, untrusted: bytes, is_screenshot: bool = False) -> ImageArtifact:
    """Saves an image. Its bytes decide its type, and the page has no say in its name."""
    mime_type = filetypes.image_type(untrusted)
    if not mime_type or len(untrusted) > MAX_BYTES:
        message = f"It is not a PNG, JPEG, GIF or WebP of at most {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.BINARY_FILE, message, "Ask for another.")
    file = Path(f"{stem}.{mime_type.partition('/')[2]}")
    file.write_bytes(untrusted)
    return ImageArtifact(
        path=str(file),
        mime_type=mime_type,
        size=len(untrusted),
        sha256=sha256(untrusted),
        is_screenshot=is_screenshot,
    )


def _copy_to_workspace(
    store: GptStore, run: GptRun, output_dir: str, kept: Sequence[ImageArtifact]
) -> list[ImageArtifact]:
    """Writes the images through the gate, under the current policy."""
    workdir = AgentWorkdir.find(store.instance, Path(run.folder))
    files = [Path(each.path) for each in kept]
    changes = [_image_change(workdir, output_dir, file.name, file.read_bytes()) for file in files]
    HostJournal(store.instance).write(workdir.workspace, changes, f"gpt_image {run.id}")
    paths = [{"path": change.path.location} for change in changes]
    return [each.model_copy(update=moved) for each, moved in zip(kept, paths, strict=True)]


def _image_change(workdir: AgentWorkdir, output_dir: str, name: str, data: bytes) -> Change:
    try:
        path = walk_path(workdir.folder, f"{output_dir}/{name}", follow=False)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        hint = "Name a folder inside it, or leave output_dir out and copy the files."
        raise HitchError(error.code, f"{output_dir} is outside the workspace.", hint) from error
    # An existing file is a conflict, unless it has these very bytes, from a worker that died.
    basis = None if path.kind is FileKind.MISSING else sha256(data)
    return Change(path, FileContent.holding(data), basis)
