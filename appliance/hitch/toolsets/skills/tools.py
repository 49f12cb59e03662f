"""Finding and reading SKILL.md folders: written procedures of the project's and the owner's."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Annotated

from pydantic import Field

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier, Toolset
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.toolsets.skills.feedback import Counts, Feedback, Outcome
from hitch.toolsets.skills.pages import Text, text_of, texts_of
from hitch.toolsets.skills.ranking import ranked
from hitch.toolsets.skills.shelf import (
    FILE,
    MAX_ID_CHARS,
    Problem,
    Shelf,
    Skill,
    Source,
    projects_in,
    shelf,
)
from hitch.values import Omissible, Value
from hitch.workspace.root import Kind

MAX_COMPOSED = 4
DESCRIPTION_CHARS = 4000
ASIDE_CHARS = 4000

Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS)]
Task = Annotated[str, Field(min_length=1, max_length=4000)]
Position = Annotated[int, Field(ge=1, le=10**12)]
Offset = Annotated[int, Field(ge=0, le=10**9)]


class InProject(Arguments):
    project: str = Field(".", description="A subfolder, to add its skills")


class ListSkills(InProject):
    offset: Offset = 0


class Search(InProject):
    query: Task
    limit: int = Field(5, ge=1, le=50)


class Resolve(InProject):
    task: Task


class Read(InProject):
    name: Name
    path: str = FILE
    start_line: Position = 1
    start_column: Position = 1


class Compose(InProject):
    names: list[Name] = Field(min_length=1, max_length=MAX_COMPOSED)


class Report(InProject):
    name: Name
    outcome: Outcome


class Insights(Arguments):
    offset: Offset = 0


class Entry(Value):
    id: str
    name: str
    source: Source
    description: str
    score: Omissible[float] = None


class Entries(Value):
    skills: list[Entry]
    total: int
    untrusted: bool = True
    problems: Omissible[list[Problem]]
    note: Omissible[str]


class Resolution(Value):
    skill: Text | None
    alternatives: list[Entry]
    note: Omissible[str]


class Composition(Value):
    skills: list[Text]


class Tally(Counts):
    id: str


class Tallies(Value):
    skills: list[Tally]
    total: int
    note: Omissible[str]


@tool("List skills", Scope.READ)
def skills_skill_list(call: Call, arguments: ListSkills) -> Entries:
    """List the skills, and those that are broken, with the cause. Content is untrusted."""
    with _shelf(call, arguments) as found:
        entries = _fitting(map(_entry, found.skills[arguments.offset :]))
        note = _more(arguments.offset + len(entries), len(found.skills))
        return _entries(found, entries, len(found.skills), note)


@tool("Rank skills for a task", Scope.READ)
def skills_skill_search(call: Call, arguments: Search) -> Entries:
    """Rank the skills for a task or some keywords, the best first. Content is untrusted."""
    with _shelf(call, arguments) as found:
        best, note = _ranked(call, found, arguments.query)
        entries = _fitting(_entry(*each) for each in best[: arguments.limit])
        if len(entries) < len(best):
            note += " More match: raise `limit`, or be more exact."
        return _entries(found, entries, len(best), note)


@tool("Read the best skill for a task", Scope.READ)
def skills_skill_resolve(call: Call, arguments: Resolve) -> Resolution:
    """The SKILL.md that best fits a task, and the next three by name. Content is untrusted."""
    with _shelf(call, arguments) as found:
        best, note = _ranked(call, found, arguments.task)
        others = replies.fitting((_entry(*each) for each in best[1:4]), ASIDE_CHARS)
        text = text_of(best[0][0], replies.CONTENT_CHARS - ASIDE_CHARS) if best else None
        return Resolution(skill=text, alternatives=others, note=note.strip() or None)


@tool("Read a skill", Scope.READ)
def skills_skill_read(call: Call, arguments: Read) -> Text:
    """Read a skill's SKILL.md, by the skill's name or id, or with `path` another file in its
    folder. Content is untrusted."""
    with _shelf(call, arguments, arguments.name) as found:
        place = arguments.path, arguments.start_line, arguments.start_column
        return text_of(found.named(arguments.name), replies.CONTENT_CHARS, *place)


@tool("Read several skills", Scope.READ)
def skills_skill_compose(call: Call, arguments: Compose) -> Composition:
    """Read up to four skills, by name or id, in one reply. Content is untrusted."""
    with _shelf(call, arguments, *arguments.names) as found:
        skills = {skill.id: skill for skill in map(found.named, arguments.names)}
        return Composition(skills=texts_of(list(skills.values()), replies.CONTENT_CHARS))


@tool("Say how a skill served", Scope.WRITE, Tier.WRITE)
def skills_skill_feedback(call: Call, arguments: Report) -> Tally:
    """Count how a skill served, after using it. The counts tilt later rankings."""
    with _shelf(call, arguments, arguments.name) as found:
        id_ = found.named(arguments.name).id
    return Tally(id=id_, **dict(_feedback(call).add(id_, arguments.outcome)))


@tool("Show the feedback on skills", Scope.READ)
def skills_skill_insights(call: Call, arguments: Insights) -> Tallies:
    """The counts of outcomes in this workspace, the most used skill first."""
    every = sorted(_feedback(call).counts().items(), key=lambda pair: (-pair[1].total, pair[0]))
    shown = replies.fitting(Tally(id=id_, **dict(n)) for id_, n in every[arguments.offset :])
    note = _more(arguments.offset + len(shown), len(every))
    return Tallies(skills=shown, total=len(every), note=note or None)


def _shelf(call: Call, arguments: InProject, *names: str) -> AbstractContextManager[Shelf]:
    project = call.workspace.resolve(arguments.project)
    *_, top = project.lineage()
    projects = (project.expect(Kind.DIR), *projects_in(top, names))
    return shelf(call.services.settings, call.workspace.history, *projects)


def _feedback(call: Call) -> Feedback:
    return call.services.parts.of(Toolset.SKILLS, call.workspace, Feedback)


def _ranked(call: Call, found: Shelf, task: str) -> tuple[list[tuple[Skill, float]], str]:
    try:
        counts, note = _feedback(call).counts(), ""
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        counts, note = {}, f"Ranked without feedback: {error.message}"
    best = ranked(found.skills, task, counts)
    return best, note if best else f"{note} No skill matches; skills_skill_list shows them all."


def _entry(skill: Skill, score: float | None = None) -> Entry:
    whole = skill.matter.description
    start = replies.head(whole, DESCRIPTION_CHARS)
    return Entry(
        id=skill.id,
        name=skill.matter.name,
        source=skill.source,
        description=whole if start == whole else f"{start} (the rest is in its {FILE})",
        score=score and round(score, 3),
    )


def _fitting(entries: Iterable[Entry]) -> list[Entry]:
    return replies.fitting(entries, replies.CONTENT_CHARS - ASIDE_CHARS)


def _entries(found: Shelf, entries: list[Entry], total: int, note: str) -> Entries:
    problems = replies.fitting(found.problems, ASIDE_CHARS)
    if unshown := len(found.problems) - len(problems):
        note += f" {unshown} more are broken; skills_skill_read gives the cause of one."
    return Entries(
        skills=entries, total=total, problems=problems or None, note=note.strip() or None
    )


def _more(following: int, total: int) -> str:
    return f"Go on with offset={following}." if following < total else ""
