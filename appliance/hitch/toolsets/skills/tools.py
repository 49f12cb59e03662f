"""MERGED: write one docstring for this file.

Reading inside one skill.

Finding and reading SKILL.md folders: written procedures of the project's and the owner's.
"""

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
# What the fields around the content can take.
_FIELD_CHARS = 400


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


def _read_skill(
    skill: Skill, budget: int, path: str = SKILL_FILE, line: int = 1, column: int = 1
) -> SkillText:
    files, has_more = (
        _list_files(skill) if (path, line, column) == (SKILL_FILE, 1, 1) else ([], False)
    )
    try:
        file = resolve_path(skill.folder, path)
        name = replies.tail(str(file).removeprefix(skill.folder.prefix), 300)
        budget -= _FIELD_CHARS + sum(replies.cost(each) + 1 for each in (skill.id, name, *files))
        page = read_page(file, line, line + MAX_LINES, column, budget)
    except HitchError as error:
        raise _reword_error(error, skill, path[:300]) from error
    notes = ["It has more files than these."] if has_more else []
    if page.next_start_line:
        place = f", start_column={page.next_start_column}" if page.next_start_column else ""
        notes.append(f"For more: skills_skill_read, start_line={page.next_start_line}{place}.")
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


def _read_skills(skills: list[Skill], budget: int) -> list[SkillText]:
    """Short ones are read first, and leave their share to the others."""
    texts: dict[str, SkillText] = {}
    for skill in sorted(skills, key=lambda each: len(each.matter.body)):
        texts[skill.id] = _read_skill(skill, budget // (len(skills) - len(texts)))
        budget -= replies.size(texts[skill.id])
    return [texts[skill.id] for skill in skills]


def _reword_error(error: HitchError, skill: Skill, path: str) -> HitchError:
    hint = f"Give a text file's path from the skill's folder. Reading {SKILL_FILE} lists its files."
    if error.code is Code.PATH_OUTSIDE_WORKSPACE:
        return HitchError(error.code, f"{path} leads out of the skill {skill.id}.", hint)
    if error.code in (Code.FILE_NOT_FOUND, Code.NOT_A_FILE, Code.BINARY_FILE):
        return HitchError(error.code, error.message, hint)
    return error


def _list_files(skill: Skill) -> tuple[list[str], bool]:
    names: list[str] = []
    files, spent = _walk_files(skill), 0
    for name in islice(files, MAX_LISTED):
        if (spent := spent + replies.cost(name) + 1) > LISTING_CHARS:
            return names, True
        names.append(name)
    return names, next(files, None) is not None


def _walk_files(skill: Skill) -> Iterator[str]:
    """Those that a read would give, upper levels first."""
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


MAX_COMPOSED = 4
DESCRIPTION_CHARS = 4000
ASIDE_CHARS = 4000

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS)]
Task = Annotated[str, Field(min_length=1, max_length=4000)]
Position = Annotated[int, Field(ge=1, le=10**12)]
Offset = Annotated[int, Field(ge=0, le=10**9)]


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
    with _open_catalog(call, arguments) as found:
        entries = _fit_summaries(map(_summarize, found.skills[arguments.offset :]))
        note = _paging_note(arguments.offset + len(entries), len(found.skills))
        return _build_listing(found, entries, len(found.skills), note)


@tool("Rank skills for a task", Scope.READ)
def skills_skill_search(call: Call, arguments: SkillSearchArguments) -> SkillListing:
    """Rank the skills for a task or some keywords, the best first. Content is untrusted."""
    with _open_catalog(call, arguments) as found:
        best, note = _rank(call, found, arguments.query)
        entries = _fit_summaries(_summarize(*each) for each in best[: arguments.limit])
        if len(entries) < len(best):
            note += " More match: raise `limit`, or be more exact."
        return _build_listing(found, entries, len(best), note)


@tool("Read the best skill for a task", Scope.READ)
def skills_skill_resolve(call: Call, arguments: SkillResolveArguments) -> ResolvedSkill:
    """The SKILL.md that best fits a task, and the next three by name. Content is untrusted."""
    with _open_catalog(call, arguments) as found:
        best, note = _rank(call, found, arguments.task)
        others = replies.fit_items((_summarize(*each) for each in best[1:4]), ASIDE_CHARS)
        text = _read_skill(best[0][0], replies.CONTENT_CHARS - ASIDE_CHARS) if best else None
        return ResolvedSkill(skill=text, alternatives=others, note=note.strip() or None)


@tool("Read a skill", Scope.READ)
def skills_skill_read(call: Call, arguments: SkillReadArguments) -> SkillText:
    """Read a skill's SKILL.md, by the skill's name or id, or with `path` another file in its
    folder. Content is untrusted."""
    with _open_catalog(call, arguments, arguments.name) as found:
        place = arguments.path, arguments.start_line, arguments.start_column
        return _read_skill(found.named(arguments.name), replies.CONTENT_CHARS, *place)


@tool("Read several skills", Scope.READ)
def skills_skill_compose(call: Call, arguments: SkillComposeArguments) -> ComposedSkills:
    """Read up to four skills, by name or id, in one reply. Content is untrusted."""
    with _open_catalog(call, arguments, *arguments.names) as found:
        skills = {skill.id: skill for skill in map(found.named, arguments.names)}
        return ComposedSkills(skills=_read_skills(list(skills.values()), replies.CONTENT_CHARS))


@tool("Say how a skill served", Scope.WRITE, Tier.WRITE)
def skills_skill_feedback(call: Call, arguments: SkillFeedbackArguments) -> SkillFeedback:
    """Count how a skill served, after using it. The counts tilt later rankings."""
    with _open_catalog(call, arguments, arguments.name) as found:
        id_ = found.named(arguments.name).id
    return SkillFeedback(id=id_, **dict(_open_feedback(call).add(id_, arguments.outcome)))


@tool("Show the feedback on skills", Scope.READ)
def skills_skill_insights(call: Call, arguments: SkillInsightsArguments) -> SkillFeedbackListing:
    """The counts of outcomes in this workspace, the most used skill first."""
    every = sorted(
        _open_feedback(call).counts().items(), key=lambda pair: (-pair[1].total, pair[0])
    )
    shown = replies.fit_items(
        SkillFeedback(id=id_, **dict(n)) for id_, n in every[arguments.offset :]
    )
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
    return call.services.parts.of(Toolset.SKILLS, call.workspace, FeedbackStore)


def _rank(call: Call, found: SkillCatalog, task: str) -> tuple[list[tuple[Skill, float]], str]:
    try:
        counts, note = _open_feedback(call).counts(), ""
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        counts, note = {}, f"Ranked without feedback: {error.message}"
    best = rank_skills(found.skills, task, counts)
    return best, note if best else f"{note} No skill matches; skills_skill_list shows them all."


def _summarize(skill: Skill, score: float | None = None) -> SkillSummary:
    whole = skill.matter.description
    start = replies.head(whole, DESCRIPTION_CHARS)
    return SkillSummary(
        id=skill.id,
        name=skill.matter.name,
        source=skill.source,
        description=whole if start == whole else f"{start} (the rest is in its {SKILL_FILE})",
        score=score and round(score, 3),
    )


def _fit_summaries(entries: Iterable[SkillSummary]) -> list[SkillSummary]:
    return replies.fit_items(entries, replies.CONTENT_CHARS - ASIDE_CHARS)


def _build_listing(
    found: SkillCatalog, entries: list[SkillSummary], total: int, note: str
) -> SkillListing:
    problems = replies.fit_items(found.problems, ASIDE_CHARS)
    if unshown := len(found.problems) - len(problems):
        note += f" {unshown} more are broken; skills_skill_read gives the cause of one."
    return SkillListing(
        skills=entries, total=total, problems=problems or None, note=note.strip() or None
    )


def _paging_note(following: int, total: int) -> str:
    return f"Go on with offset={following}." if following < total else ""
