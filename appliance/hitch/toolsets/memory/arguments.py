"""What the capabilities take."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hitch.tools.tool import Arguments
from hitch.toolsets.memory.lessons import Outcome, Status, Target
from hitch.toolsets.memory.memory import Day, Label, Prose, Tags, Title
from hitch.toolsets.memory.words import MAX_QUERY_CHARS

MAX_ITEMS = 20

Id = Annotated[str, Field(max_length=512)]
Query = Annotated[str, Field(max_length=MAX_QUERY_CHARS, description="Plain words, no syntax")]
Score = Annotated[float, Field(ge=0, le=1)]
Remark = Annotated[str, Field(max_length=1000), AfterValidator(str.strip)]


class Paged(Arguments):
    offset: int = Field(0, ge=0, le=1_000_000)


class Listed(Paged):
    limit: int = Field(20, ge=1, le=200)


class Remember(Arguments):
    title: Title
    content: Prose
    chapter: Label | None = Field(None, description="Its topic")
    timestep: Day | None = Field(None, description="YYYY-MM-DD, by default today")
    tags: Tags = Field(default_factory=list)


class Search(Arguments):
    query: Query
    limit: int = Field(5, ge=1, le=50)


class Recall(Paged):
    id: Id | None = None
    query: Query | None = None


class Topic(Listed):
    topic: Title
    subtopic: Title | None = None


class Time(Listed):
    timestep: str = Field("latest", pattern=r"^(latest|[0-9]{4}-[0-9]{2}(-[0-9]{2})?)$")


class Delete(Arguments):
    id: Id


class Drawer(Paged):
    drawer: Id | None = None


class Item(Arguments):
    drawer: Id
    item: Id


class PagedItem(Item, Paged):
    pass


class Put(Item):
    content: Prose
    title: Title | None = None
    tags: Tags = Field(default_factory=list)


class Draft(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    lesson: Prose
    confidence: Score = 0.5
    reuse_potential: Score = 0.5
    target: Target = Target.MEMORY


class Observe(Arguments):
    task: Prose
    outcome: Outcome
    summary: Prose | None = None
    evidence: list[Remark] = Field(default_factory=list, max_length=MAX_ITEMS)
    skills_used: list[Title] = Field(default_factory=list, max_length=MAX_ITEMS)
    todo_id: Label | None = None
    lessons: list[Draft] = Field(default_factory=list, max_length=MAX_ITEMS)


class Candidate(Arguments):
    candidate_id: Label


class History(Paged):
    limit: int = Field(50, ge=1, le=200)
    status: Status | None = None
