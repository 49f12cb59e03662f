"""Reads, edits, exports and imports a workspace's memories, through the admin API."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from hitch.common.errors import Code, HitchError
from hitch.gate.review import review_changes
from hitch.git.repository import find_work_tree
from hitch.policy.schema import Toolset
from hitch.toolsets.memory import memory_file
from hitch.toolsets.memory.memory_file import MAX_FILE_BYTES, require_size
from hitch.workspace.changeset import Change, FileContent, Override
from hitch.workspace.paths import DeniedError
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.admin.workspaces import select_root
from hitch_cli.deploy import roots
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.host_journal import HostJournal
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack

_PROBLEMS_SHOWN = 10

# This many memories of the largest size fit in one request.
_IMPORT_BATCH = 50
# This many memories of the largest size fit in one change.
_EXPORT_BATCH = 2000


@dataclass(frozen=True)
class MemoryClient:
    admin: AdminClient
    selector: Mapping[str, str]
    instance: Instance

    @classmethod
    def of(cls, workspace: str | None) -> Self:
        stack = Stack.current()
        status = (admin := stack.admin_client()).status()
        if Toolset.MEMORY not in status.toolsets:
            hint = "Run `hitch up --toolset memory`."
            raise HitchError(Code.NOT_AVAILABLE, "The memory toolset is turned off.", hint)
        root = select_root(stack.instance, workspace)
        if not root and len(status.workspaces) > 1:
            hint = f"Name one with -w: {', '.join(w.workspace_name for w in status.workspaces)}."
            raise HitchError(Code.AMBIGUOUS_WORKSPACE, "This folder is in no workspace.", hint)
        return cls(admin, {"workspace": root} if root else {}, stack.instance)

    def get(self, route: str, **fields: object) -> Any:
        return self.admin.call("GET", self._path(route, fields))

    def post(self, route: str, **fields: object) -> Any:
        return self.admin.call("POST", self._path(route, fields))

    def read(self, memory_id: str) -> bytes:
        return bytes.fromhex(self.get("file", id=memory_id)["data"])

    def save(
        self, files: Iterable[tuple[str, bytes]], force: bool = False, replaces: str | None = None
    ) -> Any:
        sent = [{"id": name, "data": data.hex(), "replaces": replaces} for name, data in files]
        return self.admin.post(self._path("files", {}), files=sent, force=force)

    def _path(self, route: str, fields: Mapping[str, object]) -> str:
        return f"memory/{route}?{urlencode({**self.selector, **fields}, errors='replace')}"


@dataclass(frozen=True)
class _ExportPlan:
    """What an export does in one workspace, by memory id."""

    workspace: Workspace
    changes: dict[str, Change] = field(default_factory=dict)
    unchanged: list[str] = field(default_factory=list)
    refused: list[tuple[str, HitchError]] = field(default_factory=list)

    @property
    def conflicts(self) -> list[str]:
        return [
            name for name, each in self.changes.items() if each.path.kind is not FileKind.MISSING
        ]

    def write(self, journal: HostJournal) -> None:
        pending = iter(self.changes.values())
        while batch := list(islice(pending, _EXPORT_BATCH)):
            # Looked up again, since an earlier batch may have made their folders.
            batch = [replace(each, path=self.workspace.recheck(each.path)) for each in batch]
            journal.write(self.workspace, batch, "Export memories")


def edit_memory(client: MemoryClient, memory_id: str, as_json: bool) -> bool:
    """Opens a memory in the owner's editor, and returns whether it changed.

    A draft that could not be saved is kept.
    """
    before = client.read(memory_file.check_id(memory_id))
    folder = Path(tempfile.mkdtemp(prefix="hitch-memory-"))
    draft = folder / f"{memory_id}{memory_file.SUFFIX}"
    draft.parent.mkdir(exist_ok=True)
    draft.write_bytes(before)
    try:
        _run_editor(draft, as_json)
        if is_changed := (after := draft.read_bytes()) != before:
            digest = hashlib.sha256(before).hexdigest()
            done = client.save([(memory_id, require_size(after))], replaces=digest)
            if done["refused"]:
                raise HitchError(Code.WRITE_FAILED, _format_problems(done["refused"]), "")
    except KeyboardInterrupt as error:
        raise HitchError(
            Code.INTERRUPTED, "Interrupted.", _draft_hint(client, folder, draft)
        ) from error
    except HitchError as error:
        message = f"Nothing was saved. {error.message}"
        raise HitchError(error.code, message, _draft_hint(client, folder, draft)) from error
    shutil.rmtree(folder)
    return is_changed


def export_memories(client: MemoryClient, folder: Path, force: bool) -> dict[str, list[str]]:
    """Writes the memories through the gate. One with a protected or denied name is left out."""
    files, damaged = _fetch_files(client)
    instance, folder = client.instance, folder.resolve()
    # The names are the model's choice, so they are checked on this side too.
    paths = {name: folder / f"{memory_file.check_id(name)}{memory_file.SUFFIX}" for name in files}
    plans = [
        _plan_export(AgentWorkdir.inside(instance, root, Path(root)).workspace, group, files)
        for root, group in _group_by_root(instance, folder, paths).items()
    ]
    conflicts = [name for plan in plans for name in plan.conflicts]
    if conflicts and not force:
        differing = _format_problems([{"id": name, "problem": "It differs."} for name in conflicts])
        message = f"Nothing was written, since {folder} has files of the same names. {differing}"
        raise HitchError(Code.FILE_EXISTS, message, "Choose another folder, or add --force.")
    for plan in plans:
        plan.write(HostJournal(instance))
    refused = [each for plan in plans for each in plan.refused]
    if refused or damaged:
        raise _incomplete_export_error(len(files) - len(refused), refused, damaged)
    return {
        "written": [name for plan in plans for name in plan.changes],
        "unchanged": sorted(name for plan in plans for name in plan.unchanged),
    }


def import_memories(client: MemoryClient, folder: Path, force: bool) -> dict[str, list[Any]]:
    if not folder.is_dir():
        hint = "Name a folder of .md files."
        raise HitchError(Code.NOT_A_DIRECTORY, f"{folder} is not a folder.", hint)
    result: dict[str, list[Any]] = {"added": [], "replaced": [], "unchanged": [], "refused": []}
    files = _read_markdown_files(folder)
    while batch := list(islice(files, _IMPORT_BATCH)):
        for outcome, each in client.save(batch, force).items():
            result[outcome] += each
    if refused := result.pop("refused"):
        saved = len(result["added"]) + len(result["replaced"])
        message = f"{saved} saved, and {len(refused)} refused. {_format_problems(refused)}"
        raise HitchError(Code.WRITE_FAILED, message, "Correct those, and import the folder again.")
    return result


def _format_problems(refused: Sequence[Mapping[str, str]]) -> str:
    named = " ".join(f"{each['id']}.md: {each['problem']}" for each in refused[:_PROBLEMS_SHOWN])
    return named + (
        f" And {len(refused) - _PROBLEMS_SHOWN} more." if refused[_PROBLEMS_SHOWN:] else ""
    )


def _run_editor(draft: Path, as_json: bool) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # As git does it: the variable is shell text, and the file's name never is.
    command = ["sh", "-c", f'{editor} "$1"', "sh", str(draft)]
    if code := subprocess.run(command, stdout=sys.stderr if as_json else None).returncode:
        raise HitchError(Code.INTERRUPTED, f"The editor, {editor}, ended with {code}.", "")


def _draft_hint(client: MemoryClient, folder: Path, draft: Path) -> str:
    where = [word for root in client.selector.values() for word in ("-w", root)]
    words = shlex.join([str(folder), "--force", *where])
    return f"Your text is in {draft}. When it is right, run: hitch memory import {words}"


def _group_by_root(
    instance: Instance, folder: Path, paths: Mapping[str, Path]
) -> dict[str, dict[str, Path]]:
    """Groups the files by whose rules apply: a workspace's, a repository's, or the folder's own."""
    registered = instance.config().roots
    fallback = roots.innermost(str(folder), registered)
    if paths and fallback is None:
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        if (tree := find_work_tree(existing)) is None:
            folder.mkdir(parents=True, exist_ok=True)
        fallback = roots.resolve(str(tree or folder))
    groups: dict[str, dict[str, Path]] = {}
    for name, file in paths.items():
        # A memory's subfolder can have the name of a workspace that lies in `folder`.
        root = roots.innermost(str(file.parent), registered) or str(fallback)
        groups.setdefault(root, {})[name] = file
    return groups


def _plan_export(
    workspace: Workspace, paths: Mapping[str, Path], files: Mapping[str, bytes]
) -> _ExportPlan:
    plan, top = _ExportPlan(workspace), workspace.top()
    for name, file in paths.items():
        try:
            path = top.descend(file.relative_to(workspace.root.path).as_posix())
        except DeniedError as error:
            plan.refused.append((name, error))
            continue
        if path.kind is FileKind.FILE and _read_start(file) == files[name]:
            plan.unchanged.append(name)
        else:
            plan.changes[name] = Change(
                path, FileContent.replacing(path, files[name]), waived=Override.TIER
            )
    ids = {change.path: name for name, change in plan.changes.items()}
    for refusal in review_changes(workspace, list(plan.changes.values())).refused:
        plan.refused.append((name := ids[refusal.change.path], refusal.error))
        del plan.changes[name]
    return plan


def _incomplete_export_error(
    exported: int, refused: Sequence[tuple[str, HitchError]], damaged: Sequence[Mapping[str, str]]
) -> HitchError:
    left_out = [*({"id": name, "problem": error.message} for name, error in refused), *damaged]
    return HitchError(
        refused[0][1].code if refused else Code.STATE_UNREADABLE,
        f"{exported} exported, and {len(left_out)} not. {_format_problems(left_out)}",
        "`hitch memory show ID` prints one, and `hitch memory delete ID` removes it.",
    )


def _fetch_files(client: MemoryClient) -> tuple[dict[str, bytes], list[dict[str, str]]]:
    files: dict[str, bytes] = {}
    refused: list[dict[str, str]] = []
    after: str | None = ""
    while after is not None:
        page = client.get("files", after=after)
        files |= {each["id"]: bytes.fromhex(each["data"]) for each in page["files"]}
        refused, after = refused + page["refused"], page["after"]
    return files, refused


def _read_markdown_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    for file in sorted(folder.rglob(f"*{memory_file.SUFFIX}")):
        path = file.relative_to(folder).as_posix()
        # The model would get to read whatever a link leads to.
        if memory_file.is_memory_path(path) and file.is_file() and not file.is_symlink():
            yield path.removesuffix(memory_file.SUFFIX), _read_start(file)


def _read_start(file: Path) -> bytes:
    """Reads one byte more than a memory may have, which is enough to tell that it is too large."""
    with file.open("rb") as stream:
        return stream.read(MAX_FILE_BYTES + 1)
