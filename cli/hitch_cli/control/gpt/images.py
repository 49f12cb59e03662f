"""A reply's images: fetched through the page, kept with the run, and copied where asked."""

from collections.abc import Sequence
from pathlib import Path

from hitch import signatures
from hitch.browser import messages
from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Change, File
from hitch.workspace.changes.review import review
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind
from hitch_cli.browser.driver import Driver
from hitch_cli.control.gpt.runs import Artifact, Run, sha256
from hitch_cli.control.gpt.store import Store
from hitch_cli.control.place import Place
from hitch_cli.host_journal import HostJournal

MAX_IMAGES = 4
MAX_BYTES = 25 * 1024**2


def check(place: Place, output_dir: str, run_id: str) -> None:
    """Refuses a folder before ChatGPT is put to work."""
    change = _change(place, output_dir, f"{run_id}-1.png", b"")
    for refusal in review(place.workspace, [change]).refused:
        raise refusal.error


def collect(
    store: Store, driver: Driver, run: Run, reply: messages.Turn
) -> tuple[tuple[Artifact, ...], list[str]]:
    """The artifacts, and notes on whatever went wrong."""
    stem, key = store.folder(run.id) / run.id, run.conversation_id
    urls = list(dict.fromkeys(reply.images))
    kept, notes = [], []
    if len(urls) > MAX_IMAGES:
        notes.append(f"The reply has {len(urls)} images, and {MAX_IMAGES} are the most to be kept.")
    for number, url in enumerate(urls[:MAX_IMAGES], start=1):
        try:
            kept.append(_kept(f"{stem}-{number}", driver.image(key, url).data))
        except HitchError as error:
            notes.append(f"Image {number} could not be fetched: {error.message}")
    if not kept:
        try:
            kept.append(_kept(f"{stem}-screenshot", driver.screenshot(key).data, True))
            notes.append("No image could be fetched, so this is a screenshot of the page.")
        except HitchError as error:
            notes.append(f"There is neither an image nor a screenshot: {error.message}")
    # A screenshot shows the owner's sidebar, and was not what the workspace was to get.
    elif run.output_dir:
        try:
            kept = _delivered(store, run, run.output_dir, kept)
        except HitchError as error:
            notes.append(f"Nothing was written to output_dir: {error.message}")
    return tuple(kept), notes


def _kept(stem: str, untrusted: bytes, is_screenshot: bool = False) -> Artifact:
    """The bytes decide the file's type, and the page has no say in its name."""
    mime_type = signatures.image_type(untrusted)
    if not mime_type or len(untrusted) > MAX_BYTES:
        message = f"It is not a PNG, JPEG, GIF or WebP of at most {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.BINARY_FILE, message, "Ask for another.")
    file = Path(f"{stem}.{mime_type.partition('/')[2]}")
    file.write_bytes(untrusted)
    return Artifact(
        path=str(file),
        mime_type=mime_type,
        size=len(untrusted),
        sha256=sha256(untrusted),
        is_screenshot=is_screenshot,
    )


def _delivered(store: Store, run: Run, output_dir: str, kept: Sequence[Artifact]) -> list[Artifact]:
    """Through the gate, under the policy as it is now."""
    place = Place.find(store.instance, Path(run.folder))
    files = [Path(each.path) for each in kept]
    changes = [_change(place, output_dir, file.name, file.read_bytes()) for file in files]
    HostJournal(store.instance).write(place.workspace, changes, f"gpt_image {run.id}")
    places = [{"path": change.path.location} for change in changes]
    return [each.model_copy(update=moved) for each, moved in zip(kept, places, strict=True)]


def _change(place: Place, output_dir: str, name: str, data: bytes) -> Change:
    try:
        path = walk(place.folder, f"{output_dir}/{name}", follow=False)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        hint = "Name a folder inside it, or leave output_dir out and copy the files."
        raise HitchError(error.code, f"{output_dir} is outside the workspace.", hint) from error
    # Anything there but these very bytes, left by a worker that then died, is a conflict.
    basis = None if path.kind is Kind.MISSING else sha256(data)
    return Change(path, File.holding(data), basis)
