"""Memories to a folder on this machine, and from one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from hitch.errors import Code, HitchError
from hitch.toolsets.memory import names
from hitch.toolsets.memory.memory import MAX_FILE_BYTES
from hitch.workspace.changes.changeset import Change, File, Waiver
from hitch.workspace.changes.review import review
from hitch.workspace.git.discover import work_tree_of
from hitch.workspace.paths import DeniedError
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind
from hitch_cli import roots
from hitch_cli.control.place import Place
from hitch_cli.host_journal import HostJournal
from hitch_cli.instance import Instance
from hitch_cli.memory.remote import Remote, problems

# Of the largest size, they still fit in one request.
_SENT_AT_ONCE = 50
# Of the largest size, they still fit in one change.
_WRITTEN_AT_ONCE = 2000


def export(remote: Remote, folder: Path, force: bool) -> dict[str, list[str]]:
    """Writes the memories through the gate. One with a protected or denied name is left out."""
    files, damaged = _fetched(remote)
    instance, folder = remote.instance, folder.resolve()
    # The names are the model's choice, so they are checked on this side too.
    places = {name: folder / f"{names.checked(name)}{names.SUFFIX}" for name in files}
    plans = [
        _plan(Place.inside(instance, root, Path(root)).workspace, group, files)
        for root, group in _by_root(instance, folder, places).items()
    ]
    taken = [name for plan in plans for name in plan.taken]
    if taken and not force:
        differing = problems([{"id": name, "problem": "It differs."} for name in taken])
        message = f"Nothing was written, since {folder} has files of the same names. {differing}"
        raise HitchError(Code.FILE_EXISTS, message, "Choose another folder, or add --force.")
    for plan in plans:
        plan.write(HostJournal(instance))
    refused = [each for plan in plans for each in plan.refused]
    if refused or damaged:
        raise _incomplete(len(files) - len(refused), refused, damaged)
    return {
        "written": [name for plan in plans for name in plan.changes],
        "unchanged": sorted(name for plan in plans for name in plan.unchanged),
    }


@dataclass(frozen=True)
class _ExportPlan:
    """What an export does in one workspace, by memory id."""

    workspace: Workspace
    changes: dict[str, Change] = field(default_factory=dict)
    unchanged: list[str] = field(default_factory=list)
    refused: list[tuple[str, HitchError]] = field(default_factory=list)

    @property
    def taken(self) -> list[str]:
        return [name for name, each in self.changes.items() if each.path.kind is not Kind.MISSING]

    def write(self, journal: HostJournal) -> None:
        pending = iter(self.changes.values())
        while batch := list(islice(pending, _WRITTEN_AT_ONCE)):
            # Looked up again, since an earlier batch may have made their folders.
            batch = [replace(each, path=self.workspace.again(each.path)) for each in batch]
            journal.write(self.workspace, batch, "Export memories")


def _by_root(
    instance: Instance, folder: Path, places: Mapping[str, Path]
) -> dict[str, dict[str, Path]]:
    """Groups the files by whose rules apply: a workspace's, a repository's, or the folder's own."""
    registered = instance.config().roots
    fallback = roots.around(str(folder), registered)
    if places and fallback is None:
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        if (tree := work_tree_of(existing)) is None:
            folder.mkdir(parents=True, exist_ok=True)
        fallback = roots.resolved(str(tree or folder))
    groups: dict[str, dict[str, Path]] = {}
    for name, file in places.items():
        # A drawer can have the name of a workspace that lies in `folder`.
        root = roots.around(str(file.parent), registered) or str(fallback)
        groups.setdefault(root, {})[name] = file
    return groups


def _plan(
    workspace: Workspace, places: Mapping[str, Path], files: Mapping[str, bytes]
) -> _ExportPlan:
    plan, top = _ExportPlan(workspace), workspace.top()
    for name, file in places.items():
        try:
            path = top.descend(file.relative_to(workspace.root.path).as_posix())
        except DeniedError as error:
            plan.refused.append((name, error))
            continue
        if path.kind is Kind.FILE and _start(file) == files[name]:
            plan.unchanged.append(name)
        else:
            plan.changes[name] = Change(path, File.replacing(path, files[name]), waived=Waiver.TIER)
    ids = {change.path: name for name, change in plan.changes.items()}
    for refusal in review(workspace, list(plan.changes.values())).refused:
        plan.refused.append((name := ids[refusal.change.path], refusal.error))
        del plan.changes[name]
    return plan


def _incomplete(
    exported: int, refused: Sequence[tuple[str, HitchError]], damaged: Sequence[Mapping[str, str]]
) -> HitchError:
    left_out = [*({"id": name, "problem": error.message} for name, error in refused), *damaged]
    return HitchError(
        refused[0][1].code if refused else Code.STATE_UNREADABLE,
        f"{exported} exported, and {len(left_out)} not. {problems(left_out)}",
        "`hitch memory show ID` prints one, and `hitch memory delete ID` removes it.",
    )


def import_(remote: Remote, folder: Path, force: bool) -> dict[str, list[Any]]:
    if not folder.is_dir():
        hint = "Name a folder of .md files."
        raise HitchError(Code.NOT_A_DIRECTORY, f"{folder} is not a folder.", hint)
    result: dict[str, list[Any]] = {"added": [], "replaced": [], "unchanged": [], "refused": []}
    files = _markdown(folder)
    while batch := list(islice(files, _SENT_AT_ONCE)):
        for outcome, each in remote.save(batch, force).items():
            result[outcome] += each
    if refused := result.pop("refused"):
        saved = len(result["added"]) + len(result["replaced"])
        message = f"{saved} saved, and {len(refused)} refused. {problems(refused)}"
        raise HitchError(Code.WRITE_FAILED, message, "Correct those, and import the folder again.")
    return result


def _fetched(remote: Remote) -> tuple[dict[str, bytes], list[dict[str, str]]]:
    files: dict[str, bytes] = {}
    refused: list[dict[str, str]] = []
    after: str | None = ""
    while after is not None:
        page = remote.get("files", after=after)
        files |= {each["id"]: bytes.fromhex(each["data"]) for each in page["files"]}
        refused, after = refused + page["refused"], page["after"]
    return files, refused


def _markdown(folder: Path) -> Iterator[tuple[str, bytes]]:
    for file in sorted(folder.rglob(f"*{names.SUFFIX}")):
        path = file.relative_to(folder).as_posix()
        # The model would get to read whatever a link leads to.
        if names.is_memory(path) and file.is_file() and not file.is_symlink():
            yield path.removesuffix(names.SUFFIX), _start(file)


def _start(file: Path) -> bytes:
    """Enough to tell that it is too large."""
    with file.open("rb") as stream:
        return stream.read(MAX_FILE_BYTES + 1)
