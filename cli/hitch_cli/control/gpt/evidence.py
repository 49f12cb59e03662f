"""Whether a review's evidence points at lines that exist."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hitch.errors import HitchError
from hitch.workspace.resolve import walk
from hitch_cli.control.gpt.attachments import count_lines
from hitch_cli.control.gpt.review import Evidence, Review
from hitch_cli.control.gpt.runs import Manifest
from hitch_cli.control.place import Place
from hitch_cli.instance import Instance

# In a larger file, any line is believed.
MAX_COUNTED_BYTES = 5 * 1024**2


def doubts(instance: Instance, folder: Path, manifest: Manifest, report: Review) -> Iterator[str]:
    try:
        place = Place.find(instance, folder)
    except HitchError as error:
        yield f"The evidence was not checked: {error.message}"
        return
    for number, finding in enumerate(report.findings):
        if doubt := _doubt(place, manifest, finding.evidence):
            yield f"findings[{number}] {doubt}."


def _doubt(place: Place, manifest: Manifest, evidence: Evidence | None) -> str | None:
    if evidence is None:
        return "gives no evidence"
    lines = _lines(place, manifest, evidence.file)
    if lines is None:
        return f"cites {evidence.file!r}, which is neither attached nor a file of the workspace"
    cited = [line for line in (evidence.line_start, evidence.line_end) if line is not None]
    if cited and not 1 <= cited[0] <= cited[-1] <= lines:
        return f"cites lines {cited[0]} to {cited[-1]} of {evidence.file!r}, which has {lines}"
    return None


def _lines(place: Place, manifest: Manifest, name: str) -> float | None:
    """An attachment counts as it was uploaded. A denied file is as absent as a missing one."""
    for attached in manifest.files:
        if name in (attached.relative_path, attached.path):
            return attached.lines
    for start in (place.workspace.top(), place.project):
        with suppress(HitchError), walk(start, name).open() as stream:
            data = stream.read(MAX_COUNTED_BYTES + 1)
            return count_lines(data) if len(data) <= MAX_COUNTED_BYTES else float("inf")
    return next((each.lines for each in manifest.files if each.uploaded_as == name), None)
