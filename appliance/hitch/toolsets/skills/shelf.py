"""Finding skills: in the folders that the owner named, then in the project's usual places."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.settings import Settings
from hitch.toolsets.skills.front import Matter, parsed, sendable
from hitch.values import Value
from hitch.workspace.loans import loans_to, opened
from hitch.workspace.paths import DeniedError, WorkspacePath
from hitch.workspace.reading import read_start
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind
from hitch.workspace.write_history import WriteHistory

FILE = "SKILL.md"
PLACES = (
    *(".agents/skills", ".claude/skills", ".codex/skills"),
    *(".opencode/skill", ".opencode/skills", "skills"),
)
MAX_SKILLS = 500
MAX_LEVELS = 3
MAX_SECONDS = 20
MAX_ID_CHARS = 500
# Of each SKILL.md, for ranking. A read has no such limit.
INDEXED_BYTES = 64 * 1024

Source = Literal["owner", "project"]


@dataclass(frozen=True)
class Skill:
    # Its folder: from the workspace's root, or for one of the owner's the absolute path.
    id: str
    source: Source
    matter: Matter
    # Fenced, so no read leaves it.
    folder: WorkspacePath


class Problem(Value):
    id: str
    cause: str


@contextmanager
def shelf(settings: Settings, history: WriteHistory, *projects: WorkspacePath) -> Iterator["Shelf"]:
    """With the skills of each folder from the workspace's root down to a project."""
    found = Shelf()
    loans = loans_to(Toolset.SKILLS, settings)
    if settings.policy.skills.folders and not loans:
        found.report("skills.folders", "Under Compose, only a project's own skills are read.")
    with ExitStack() as held:
        for loan in loans:
            with found.reporting(loan.folder):
                found.lent.append(held.enter_context(opened(loan, settings, history)))
        for folder in found.lent:
            found.add(folder, "", "owner")
        for folder in dict.fromkeys(step for project in projects for step in project.lineage()):
            for place in PLACES if folder.kind is Kind.DIR else ():
                found.add(folder, place, "project")
        yield found


class Shelf:
    def __init__(self) -> None:
        self.lent: list[WorkspacePath] = []
        self.problems: list[Problem] = []
        self.skills: list[Skill] = []
        # Each folder by its real place, since agents share skills by symlink; and how many levels
        # below it were searched.
        self._seen: dict[str, int] = {}
        self._deadline = time.monotonic() + MAX_SECONDS
        self._has_stopped = False

    def named(self, name: str) -> Skill:
        found = [each for each in self.skills if each.id == name.rstrip("/")]
        found = found or [s for s in self.skills if s.matter.name.casefold() == name.casefold()]
        if len(found) == 1:
            return found[0]
        if found:
            ids = replies.head(", ".join(each.id for each in found), 4000)
            message = f"{len(found)} skills are called {name}."
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Pass the id of one: {ids}.")
        for problem in self.problems:
            if name in (problem.id, os.path.basename(problem.id)):
                message = f"{problem.id} cannot be used. {problem.cause}"
                raise HitchError(Code.MANIFEST_INVALID, message, "Tell the owner.")
        hint = "skills_skill_list shows them. Pass `project` for those of a subfolder."
        raise HitchError(Code.NOT_FOUND, f"No skill is called {name}.", hint)

    def add(self, start: WorkspacePath, place: str, source: Source) -> None:
        id_ = start.prefix + place if source == "project" else start.location
        with self.reporting(id_):
            for name in place.split("/") if place else ():
                if (start := self._followed(start, name)).kind is not Kind.DIR:
                    return
            self._search(start, id_, source, MAX_LEVELS)

    def report(self, id_: str, cause: str) -> None:
        id_, cause = (replies.tail(sendable(text), MAX_ID_CHARS) for text in (id_, cause))
        self.problems.append(Problem(id=id_, cause=cause))

    @contextmanager
    def reporting(self, id_: str) -> Iterator[None]:
        """One fault hides no other skill. What is denied is absent, and so no fault."""
        try:
            with suppress(DeniedError):
                yield
        except HitchError as error:
            self.report(id_, error.message)

    def _search(self, folder: WorkspacePath, id_: str, source: Source, levels: int) -> None:
        searched = self._seen.get(folder.location, -1)
        if folder.kind is not Kind.DIR or searched >= levels or self._stops_at(id_):
            return
        self._seen[folder.location] = levels
        is_skill = folder.child(FILE).kind is not Kind.MISSING
        if is_skill and searched < 0:
            with self.reporting(id_):
                self.skills.append(_skill(folder.fenced(), sendable(id_), source))
        # A skill's subfolders are its own. A SKILL.md at the very top must not hide the others.
        if levels and (not is_skill or levels == MAX_LEVELS):
            for entry in sorted(folder.children(), key=lambda e: (e.kind is Kind.LINK, e.name)):
                if entry.kind in (Kind.DIR, Kind.LINK) and entry.name not in (FILE, "node_modules"):
                    with self.reporting(inner := f"{id_}/{entry.name}"):
                        self._search(self._followed(folder, entry.name), inner, source, levels - 1)

    def _stops_at(self, id_: str) -> bool:
        is_spent = len(self.skills) >= MAX_SKILLS or time.monotonic() > self._deadline
        if is_spent and not self._has_stopped:
            self._has_stopped = True
            self.report(id_, f"The search ended here, at {MAX_SKILLS} skills or {MAX_SECONDS} s.")
            self.problems.insert(0, self.problems.pop())
        return is_spent

    def _followed(self, folder: WorkspacePath, name: str) -> WorkspacePath:
        """A symlink may lead elsewhere in its own tree, or into a folder that the owner named."""
        if (entry := folder.child(name)).kind is not Kind.LINK:
            return entry
        target = os.path.normpath(os.path.join(folder.location, entry.link_target()))
        for start, way in ((folder, name), *((top, target) for top in self.lent)):
            if reached := within(start, way):
                if reached.kind is Kind.MISSING:
                    raise HitchError(Code.FILE_NOT_FOUND, "It is a symlink to nothing.", "Mend it.")
                return reached
        message = "It is a symlink that leads outside. The owner can add its target to"
        raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, f"{message} `skills.folders`.", "Tell them.")


def within(folder: WorkspacePath, way: str) -> WorkspacePath | None:
    """None if the way leads out of the top that `folder` lies in."""
    try:
        return walk(folder, way)
    except HitchError as error:
        if error.code is Code.PATH_OUTSIDE_WORKSPACE:
            return None
        raise


def _skill(folder: WorkspacePath, id_: str, source: Source) -> Skill:
    if replies.cost(id_) > MAX_ID_CHARS:
        message = f"Its path is longer than {MAX_ID_CHARS} characters."
        raise HitchError(Code.INVALID_PATH, message, "Move it.")
    if not (file := within(folder, FILE)):
        message = f"{FILE} is a symlink that leads out of its skill. Link the whole folder instead."
        raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, "Tell the owner.")
    text, _ = read_start(file, INDEXED_BYTES)
    return Skill(id_, source, parsed(text, os.path.basename(id_)), folder)


def projects_in(top: WorkspacePath, ids: Iterable[str]) -> Iterator[WorkspacePath]:
    """An id says which project its skill belongs to, so it needs no `project` beside it."""
    for id_ in ids:
        steps = id_.split("/")
        for depth in range(1, len(steps)):
            if "/".join([*steps[depth:], ""]).startswith(tuple(f"{each}/" for each in PLACES)):
                with suppress(HitchError, UnicodeError):
                    yield top.descend("/".join(steps[:depth]))
