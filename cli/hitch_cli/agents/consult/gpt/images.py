"""A reply's images: fetched through the page, kept with the run, and copied where asked."""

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


def check_output_dir(place: AgentWorkdir, output_dir: str, run_id: str) -> None:
    """Refuses a folder before ChatGPT is put to work."""
    change = _image_change(place, output_dir, f"{run_id}-1.png", b"")
    for refusal in review_changes(place.workspace, [change]).refused:
        raise refusal.error


def collect_images(
    store: GptStore, driver: BrowserDriver, run: GptRun, reply: messages.ChatTurn
) -> tuple[tuple[ImageArtifact, ...], list[str]]:
    """The artifacts, and notes on whatever went wrong."""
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
    # A screenshot shows the owner's sidebar, and was not what the workspace was to get.
    elif run.output_dir:
        try:
            kept = _copy_to_workspace(store, run, run.output_dir, kept)
        except HitchError as error:
            notes.append(f"Nothing was written to output_dir: {error.message}")
    return tuple(kept), notes


def _save_image(stem: str, untrusted: bytes, is_screenshot: bool = False) -> ImageArtifact:
    """The bytes decide the file's type, and the page has no say in its name."""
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
    """Through the gate, under the policy as it is now."""
    place = AgentWorkdir.find(store.instance, Path(run.folder))
    files = [Path(each.path) for each in kept]
    changes = [_image_change(place, output_dir, file.name, file.read_bytes()) for file in files]
    HostJournal(store.instance).write(place.workspace, changes, f"gpt_image {run.id}")
    places = [{"path": change.path.location} for change in changes]
    return [each.model_copy(update=moved) for each, moved in zip(kept, places, strict=True)]


def _image_change(place: AgentWorkdir, output_dir: str, name: str, data: bytes) -> Change:
    try:
        path = walk_path(place.folder, f"{output_dir}/{name}", follow=False)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        hint = "Name a folder inside it, or leave output_dir out and copy the files."
        raise HitchError(error.code, f"{output_dir} is outside the workspace.", hint) from error
    # Anything there but these very bytes, left by a worker that then died, is a conflict.
    basis = None if path.kind is FileKind.MISSING else sha256(data)
    return Change(path, FileContent.holding(data), basis)
