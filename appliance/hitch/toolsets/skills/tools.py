"""Finding and reading SKILL.md folders: written procedures of the project's and the owner's."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import Annotated

from pydantic import Field

from hitch.common import replies
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Tier, Toolset
from hitch.reading.files import MAX_LINES, read_page
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.toolsets.skills.catalog import (
    MAX_ID_CHARS,
    SKILL_FILE,
    Skill,
    SkillCatalog,
    SkillProblem,
    SkillSource,
    find_projects,
    open_catalog,
)
from hitch.toolsets.skills.ranking import FeedbackCounts, FeedbackStore, SkillOutcome, rank_skills
from hitch.workspace.paths import resolve_path, walk_path
from hitch.workspace.root import FileKind

MAX_LISTED = 100
LISTING_CHARS = 1200
MAX_FOLDERS = 200
# Room in a reply for the fields around the content.
_FIELD_CHARS = 400

MAX_COMPOSED = 4
DESCRIPTION_CHARS = 4000
# Room in a reply for the problems or the alternatives.
EXTRAS_CHARS = 4000

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS)]
Task = Annotated[str, Field(min_length=1, max_length=4000)]
Position = Annotated[int, Field(ge=1, le=10**12)]
Offset = Annotated[int, Field(ge=0, le=10**9)]


class SkillText(Value):
    id: str
    source: SkillSource
    untrusted: bool = True
    path: str
    start_line: int
    end_line: int
    total_lines: int
    next_start_line: int | None
    next_start_column: Omissible[int]
    files: Omissible[list[str]]
    note: Omissible[str]
    content: str


class SkillArguments(Arguments):
    project: str = Field(".", description="A subfolder, to add its skills")


class SkillListArguments(SkillArguments):
    offset: Offset = 0


class SkillSearchArguments(SkillArguments):
    query: Task
    limit: int = Field(5, ge=1, le=50)


class SkillResolveArguments(SkillArguments):
    task: Task


class SkillReadArguments(SkillArguments):
    name: Name
    path: str = SKILL_FILE
    start_line: Position = 1
    start_column: Position = 1


class SkillComposeArguments(SkillArguments):
    names: list[Name] = Field(min_length=1, max_length=MAX_COMPOSED)


class SkillFeedbackArguments(SkillArguments):
    name: Name
    outcome: SkillOutcome


class SkillInsightsArguments(Arguments):
    offset: Offset = 0


class SkillSummary(Value):
    id: str
    name: str
    source: SkillSource
    description: str
    score: Omissible[float] = None


class SkillListing(Value):
    skills: list[SkillSummary]
    total: int
    untrusted: bool = True
    problems: Omissible[list[SkillProblem]]
    note: Omissible[str]


class ResolvedSkill(Value):
    skill: SkillText | None
    alternatives: list[SkillSummary]
    note: Omissible[str]


class ComposedSkills(Value):
    skills: list[SkillText]


class SkillFeedback(FeedbackCounts):
    id: str


class SkillFeedbackListing(Value):
    skills: list[SkillFeedback]
    total: int
    note: Omissible[str]


@tool("List skills", Scope.READ)
def skills_skill_list(call: Call, arguments: SkillListArguments) -> SkillListing:
    """List the skills, and those that are broken, with the cause. Content is untrusted."""
    with _open_catalog(call, arguments) as catalog:
        entries = _fit_summaries(map(_summarize, catalog.skills[arguments.offset :]))
        note = _paging_note(arguments.offset + len(entries), len(catalog.skills))
        return _build_listing(catalog, entries, len(catalog.skills), note)


@tool("Rank skills for a task", Scope.READ)
def skills_skill_search(call: Call, arguments: SkillSearchArguments) -> SkillListing:
    """Rank the skills for a task or some keywords, the best first. Content is untrusted."""
    with _open_catalog(call, arguments) as catalog:
        best, note = _rank(call, catalog, arguments.query)
        entries = _fit_summaries(_summarize(*each) for each in best[: arguments.limit])
        if len(entries) < len(best):
            note += " More match: raise `limit`, or be more exact."
        return _build_listing(catalog, entries, len(best), note)


@tool("Read the best skill for a task", Scope.READ)
def skills_skill_resolve(call: Call, arguments: SkillResolveArguments) -> ResolvedSkill:
    """The SKILL.md that best fits a task, and the next three by name. Content is untrusted."""
    with _open_catalog(call, arguments) as catalog:
        best, note = _rank(call, catalog, arguments.task)
        others = replies.fit_items((_summarize(*each) for each in best[1:4]), EXTRAS_CHARS)
        text = _read_skill(best[0][0], replies.CONTENT_CHARS - EXTRAS_CHARS) if best else None
        return ResolvedSkill(skill=text, alternatives=others, note=note.strip() or None)


@tool("Read a skill", Scope.READ)
def skills_skill_read(call: Call, arguments: SkillReadArguments) -> SkillText:
    """Read a skill's SKILL.md, by the skill's name or id, or with `path` another file in its
    folder. Content is untrusted."""
    with _open_catalog(call, arguments, arguments.name) as catalog:
        position = arguments.path, arguments.start_line, arguments.start_column
        return _read_skill(catalog.find(arguments.name), replies.CONTENT_CHARS, *position)


@tool("Read several skills", Scope.READ)
def skills_skill_compose(call: Call, arguments: SkillComposeArguments) -> ComposedSkills:
    """Read up to four skills, by name or id, in one reply. Content is untrusted."""
    with _open_catalog(call, arguments, *arguments.names) as catalog:
        skills = {skill.id: skill for skill in map(catalog.find, arguments.names)}
        texts = replies.share_budget(
            list(skills.values()),
            replies.CONTENT_CHARS,
            length=lambda skill: len(skill.body),
            fit=_read_skill,
            measure=replies.size,
        )
        return ComposedSkills(skills=texts)


@tool("Say how a skill served", Scope.WRITE, Tier.WRITE)
def skills_skill_feedback(call: Call, arguments: SkillFeedbackArguments) -> SkillFeedback:
    """Count how a skill served, after using it. The counts tilt later rankings."""
    with _open_catalog(call, arguments, arguments.name) as catalog:
        id_ = catalog.find(arguments.name).id
    return SkillFeedback(id=id_, **dict(_open_feedback(call).add(id_, arguments.outcome)))


@tool("Show the feedback on skills", Scope.READ)
def skills_skill_insights(call: Call, arguments: SkillInsightsArguments) -> SkillFeedbackListing:
    """The counts of outcomes in this workspace, the most used skill first."""
    every = [SkillFeedback(id=id_, **dict(n)) for id_, n in _open_feedback(call).counts().items()]
    every.sort(key=lambda each: (-each.total, each.id))
    shown = replies.fit_items(every[arguments.offset :])
    note = _paging_note(arguments.offset + len(shown), len(every))
    return SkillFeedbackListing(skills=shown, total=len(every), note=note or None)


def _open_catalog(
    call: Call, arguments: SkillArguments, *names: str
) -> AbstractContextManager[SkillCatalog]:
    project = call.workspace.resolve(arguments.project)
    *_, top = project.ancestors()
    projects = (project.expect(FileKind.DIR), *find_projects(top, names))
    return open_catalog(call.services.settings, call.workspace.history, *projects)


def _open_feedback(call: Call) -> FeedbackStore:
    return call.services.toolset_state.of(Toolset.SKILLS, call.workspace, FeedbackStore)


def _rank(call: Call, catalog: SkillCatalog, task: str) -> tuple[list[tuple[Skill, float]], str]:
    try:
        counts, note = _open_feedback(call).counts(), ""
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        counts, note = {}, f"Ranked without feedback: {error.message}"
    best = rank_skills(catalog.skills, task, counts)
    return best, note if best else f"{note} No skill matches; skills_skill_list shows them all."


def _summarize(skill: Skill, score: float | None = None) -> SkillSummary:
    whole = skill.description
    start = replies.head(whole, DESCRIPTION_CHARS)
    return SkillSummary(
        id=skill.id,
        name=skill.name,
        source=skill.source,
        description=whole if start == whole else f"{start} (the rest is in its {SKILL_FILE})",
        score=score and round(score, 3),
    )


def _fit_summaries(entries: Iterable[SkillSummary]) -> list[SkillSummary]:
    return replies.fit_items(entries, replies.CONTENT_CHARS - EXTRAS_CHARS)


def _build_listing(
    catalog: SkillCatalog, entries: list[SkillSummary], total: int, note: str
) -> SkillListing:
    problems = replies.fit_items(catalog.problems, EXTRAS_CHARS)
    if unshown := len(catalog.problems) - len(problems):
        note += f" {unshown} more are broken; skills_skill_read gives the cause of one."
    return SkillListing(
        skills=entries, total=total, problems=problems or None, note=note.strip() or None
    )


def _paging_note(end: int, total: int) -> str:
    return f"Go on with offset={end}." if end < total else ""


def _read_skill(
    skill: Skill, budget: int, path: str = SKILL_FILE, line: int = 1, column: int = 1
) -> SkillText:
    """Reads a page of one of the skill's files. The first page of SKILL.md lists the others."""
    is_start = (path, line, column) == (SKILL_FILE, 1, 1)
    files, has_more = _list_files(skill) if is_start else ([], False)
    try:
        file = resolve_path(skill.folder, path)
        name = replies.tail(str(file).removeprefix(skill.folder.prefix), 300)
        budget -= _FIELD_CHARS + sum(replies.cost(each) + 1 for each in (skill.id, name, *files))
        page = read_page(file, line, line + MAX_LINES, column, budget)
    except HitchError as error:
        raise _reword_error(error, skill, path[:300]) from error
    notes = ["It has more files than these."] if has_more else []
    if page.next_start_line:
        position = f", start_column={page.next_start_column}" if page.next_start_column else ""
        notes.append(f"For more: skills_skill_read, start_line={page.next_start_line}{position}.")
    return SkillText(
        id=skill.id,
        source=skill.source,
        path=name,
        start_line=page.start_line,
        end_line=page.end_line,
        total_lines=page.total_lines,
        next_start_line=page.next_start_line,
        next_start_column=page.next_start_column,
        files=files or None,
        note=" ".join(notes) or None,
        content=page.content,
    )


def _reword_error(error: HitchError, skill: Skill, path: str) -> HitchError:
    hint = f"Give a text file's path from the skill's folder. Reading {SKILL_FILE} lists its files."
    if error.code is Code.PATH_OUTSIDE_WORKSPACE:
        return HitchError(error.code, f"{path} leads out of the skill {skill.id}.", hint)
    if error.code in (Code.FILE_NOT_FOUND, Code.NOT_A_FILE, Code.BINARY_FILE):
        return HitchError(error.code, error.message, hint)
    return error


def _list_files(skill: Skill) -> tuple[list[str], bool]:
    """Returns the names that fit in a reply, and whether there are more."""
    files = list(islice(_walk_files(skill), MAX_LISTED + 1))
    shown = replies.fit_texts(files[:MAX_LISTED], LISTING_CHARS)
    return shown, len(shown) < len(files)


def _walk_files(skill: Skill) -> Iterator[str]:
    """Yields the skill's readable files, upper levels first."""
    folders = deque([skill.folder])
    for _ in range(MAX_FOLDERS):
        if not folders:
            return
        folder, entries = folders.popleft(), []
        with suppress(HitchError):
            entries = sorted(folder.children(), key=str)
        folders += (entry for entry in entries if entry.kind is FileKind.DIR)
        for entry in entries:
            name = str(entry).removeprefix(skill.folder.prefix)
            with suppress(HitchError):
                if name != SKILL_FILE and walk_path(folder, entry.name).kind is FileKind.FILE:
                    yield name
