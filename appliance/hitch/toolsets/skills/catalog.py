"""Finds and parses skills: first in the folders that the owner named, then in the project."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import yaml

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.front_matter import split_front_matter
from hitch.common.values import Value
from hitch.policy.parsing import MAX_VALUES, is_too_large
from hitch.policy.schema import Toolset
from hitch.policy.settings import Settings
from hitch.reading.files import read_start
from hitch.reading.mounts import mounts_for, open_mount
from hitch.workspace.paths import DeniedError, WorkspacePath, walk_path
from hitch.workspace.root import FileKind
from hitch.workspace.write_history import WriteHistory

MAX_FRONT_CHARS = 8192
MAX_NAME_CHARS = 200


SKILL_FILE = "SKILL.md"
SKILL_FOLDERS = (
    *(".agents/skills", ".claude/skills", ".codex/skills"),
    *(".opencode/skill", ".opencode/skills", "skills"),
)
_NOT_SEARCHED = (SKILL_FILE, "node_modules")
MAX_SKILLS = 500
MAX_LEVELS = 3
MAX_SECONDS = 20
MAX_ID_CHARS = 500
# How much of each SKILL.md is ranked. A read has no such limit.
INDEXED_BYTES = 64 * 1024

SkillSource = Literal["owner", "project"]


@dataclass(frozen=True)
class Skill:
    # The path of its folder: relative to the workspace's root, or absolute for the owner's.
    id: str
    source: SkillSource
    name: str
    description: str
    body: str
    # No read through this path can leave the folder.
    folder: WorkspacePath


class SkillProblem(Value):
    id: str
    cause: str


@contextmanager
def open_catalog(
    settings: Settings, history: WriteHistory, *projects: WorkspacePath
) -> Iterator["SkillCatalog"]:
    """Yields the owner's skills, and those of each folder from the root down to a project."""
    catalog = SkillCatalog()
    mounts = mounts_for(Toolset.SKILLS, settings)
    if settings.policy.skills.folders and not mounts:
        catalog.report("skills.folders", "Under Compose, only a project's own skills are read.")
    with ExitStack() as stack:
        for mount in mounts:
            with catalog.report_errors(mount.folder):
                catalog.owner_folders.append(
                    stack.enter_context(open_mount(mount, settings, history))
                )
        for folder in catalog.owner_folders:
            catalog.add(folder, "", "owner")
        for folder in dict.fromkeys(step for project in projects for step in project.ancestors()):
            for subfolder in SKILL_FOLDERS if folder.kind is FileKind.DIR else ():
                catalog.add(folder, subfolder, "project")
        yield catalog


class SkillCatalog:
    """The skills that were found, and the problems of those that cannot be used."""

    def __init__(self) -> None:
        self.owner_folders: list[WorkspacePath] = []
        self.problems: list[SkillProblem] = []
        self.skills: list[Skill] = []
        # How many levels were searched below each folder. The key is the real path, since agents
        # share skills by symlink.
        self._seen: dict[str, int] = {}
        self._deadline = time.monotonic() + MAX_SECONDS
        self._has_stopped = False

    def find(self, name: str) -> Skill:
        """Returns the skill with this id, or else the only one with this name."""
        found = [each for each in self.skills if each.id == name.rstrip("/")]
        found = found or [s for s in self.skills if s.name.casefold() == name.casefold()]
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

    def add(self, start: WorkspacePath, subfolder: str, source: SkillSource) -> None:
        id_ = start.prefix + subfolder if source == "project" else start.location
        with self.report_errors(id_):
            for name in subfolder.split("/") if subfolder else ():
                if (start := self._follow_link(start, name)).kind is not FileKind.DIR:
                    return
            self._search(start, id_, source, MAX_LEVELS)

    def report(self, id_: str, cause: str) -> None:
        id_, cause = (replies.tail(_repair_surrogates(text), MAX_ID_CHARS) for text in (id_, cause))
        self.problems.append(SkillProblem(id=id_, cause=cause))

    @contextmanager
    def report_errors(self, id_: str) -> Iterator[None]:
        """Notes an error and carries on. A hidden path counts as absent, and is not noted."""
        try:
            with suppress(DeniedError):
                yield
        except HitchError as error:
            self.report(id_, error.message)

    def _search(self, folder: WorkspacePath, id_: str, source: SkillSource, levels: int) -> None:
        searched = self._seen.get(folder.location, -1)
        if folder.kind is not FileKind.DIR or searched >= levels or self._is_exhausted(id_):
            return
        self._seen[folder.location] = levels
        is_skill = folder.child(SKILL_FILE).kind is not FileKind.MISSING
        if is_skill and searched < 0:
            with self.report_errors(id_):
                self.skills.append(_load_skill(folder.fenced(), _repair_surrogates(id_), source))
        # A skill's subfolders belong to it, but a SKILL.md at the top must not hide the others.
        if levels and (not is_skill or levels == MAX_LEVELS):
            for entry in sorted(folder.children(), key=lambda e: (e.kind is FileKind.LINK, e.name)):
                if entry.kind in (FileKind.DIR, FileKind.LINK) and entry.name not in _NOT_SEARCHED:
                    with self.report_errors(inner := f"{id_}/{entry.name}"):
                        self._search(
                            self._follow_link(folder, entry.name), inner, source, levels - 1
                        )

    def _is_exhausted(self, id_: str) -> bool:
        is_exhausted = len(self.skills) >= MAX_SKILLS or time.monotonic() > self._deadline
        if is_exhausted and not self._has_stopped:
            self._has_stopped = True
            self.report(id_, f"The search ended here, at {MAX_SKILLS} skills or {MAX_SECONDS} s.")
            self.problems.insert(0, self.problems.pop())
        return is_exhausted

    def _follow_link(self, folder: WorkspacePath, name: str) -> WorkspacePath:
        """Follows a symlink within its own tree, or into a folder that the owner named."""
        if (entry := folder.child(name)).kind is not FileKind.LINK:
            return entry
        target = os.path.normpath(os.path.join(folder.location, entry.link_target()))
        for start, path in ((folder, name), *((top, target) for top in self.owner_folders)):
            if reached := _resolve_inside(start, path):
                if reached.kind is FileKind.MISSING:
                    raise HitchError(Code.FILE_NOT_FOUND, "It is a symlink to nothing.", "Fix it.")
                return reached
        message = "It is a symlink that leads outside. The owner can add its target to"
        raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, f"{message} `skills.folders`.", "Tell them.")


def find_projects(top: WorkspacePath, ids: Iterable[str]) -> Iterator[WorkspacePath]:
    """Yields the projects that skill ids name, so that an id needs no `project` argument."""
    prefixes = tuple(f"{each}/" for each in SKILL_FOLDERS)
    for id_ in ids:
        steps = id_.split("/")
        for depth in range(1, len(steps)):
            if "/".join([*steps[depth:], ""]).startswith(prefixes):
                with suppress(HitchError, UnicodeError):
                    yield top.descend("/".join(steps[:depth]))


def _load_skill(folder: WorkspacePath, id_: str, source: SkillSource) -> Skill:
    if replies.cost(id_) > MAX_ID_CHARS:
        message = f"Its path is longer than {MAX_ID_CHARS} characters."
        raise HitchError(Code.INVALID_PATH, message, "Move it.")
    if not (file := _resolve_inside(folder, SKILL_FILE)):
        message = (
            f"{SKILL_FILE} is a symlink that leads out of its skill. Link the whole folder instead."
        )
        raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, "Tell the owner.")
    text, _ = read_start(file, INDEXED_BYTES)
    front, body = _split_skill_file(text)
    keys = _parse_front_matter(front)
    name = _read_text_key(keys, "name") or os.path.basename(id_)
    description = _read_text_key(keys, "description")
    if not description:
        raise _invalid_skill("its front matter has no `description`")
    if len(name) > MAX_NAME_CHARS:
        raise _invalid_skill(f"its name is longer than {MAX_NAME_CHARS} characters")
    return Skill(id_, source, name, description, body, folder)


def _resolve_inside(folder: WorkspacePath, path: str) -> WorkspacePath | None:
    """Returns None if the path leads out of the tree that `folder` is confined to."""
    try:
        return walk_path(folder, path)
    except HitchError as error:
        if error.code is Code.PATH_OUTSIDE_WORKSPACE:
            return None
        raise


def _split_skill_file(text: str) -> tuple[str, str]:
    unclosed = f"no line of --- ends its front matter within {MAX_FRONT_CHARS:,} characters"
    try:
        front, body = split_front_matter(text)
    except ValueError as error:
        raise _invalid_skill(unclosed) from error
    if front is None:
        raise _invalid_skill("it does not start with front matter between two lines of ---")
    if len(front) + len("---") > MAX_FRONT_CHARS:
        raise _invalid_skill(unclosed)
    return front, body


def _parse_front_matter(front: str) -> dict[str, yaml.Node]:
    """Returns YAML nodes and builds no values, so a tag runs nothing and `010` stays text."""
    try:
        tree = yaml.compose(front, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "its front matter"
        advice = "text with a colon needs quotes, and indentation is by spaces"
        raise _invalid_skill(f"{line} is not YAML: {error.problem} ({advice})") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise _invalid_skill("its front matter holds a character that YAML forbids") from error
    except RecursionError as error:
        raise _invalid_skill("its front matter is nested too deeply") from error
    if not isinstance(tree, yaml.MappingNode):
        raise _invalid_skill("its front matter has no keys, such as `description: ...`")
    if is_too_large(tree):
        raise _invalid_skill(f"its aliases give more than {MAX_VALUES:,} values")
    return {key.value: value for key, value in tree.value if isinstance(key, yaml.ScalarNode)}


def _read_text_key(keys: dict[str, yaml.Node], key: str) -> str:
    node = keys.get(key)
    if node is None or node.tag.endswith(":null"):
        return ""
    if not isinstance(node, yaml.ScalarNode):
        line = node.start_mark.line + 1
        raise _invalid_skill(f"`{key}` in line {line} is not text; put it in quotes")
    return _repair_surrogates(" ".join(node.value.split()))


def _repair_surrogates(text: str) -> str:
    """Replaces half a surrogate pair, which a YAML escape or a folder's name can produce."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _invalid_skill(cause: str) -> HitchError:
    return HitchError(Code.MANIFEST_INVALID, f"SKILL.md: {cause}.", "Correct that file.")
