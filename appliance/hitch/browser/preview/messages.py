"""Defines what the bridge and a preview exchange: one line of JSON each way, in turn."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hitch.common import replies
from hitch.common.errors import Code
from hitch.common.values import Omissible, Value

MAX_STEPS = 8
MAX_TEXT_CHARS = 20_000
MAX_WAIT_MS = 20_000
MAX_PNG_BYTES = 4 * 1024 * 1024
# The most pixels each way in a screenshot of the whole page.
MAX_PIXELS = 8000
# What a snapshot's page, or the matches, may take of a reply. The rest is for tabs and problems.
PAGE_CHARS = 14_000

Ref = Annotated[str, Field(max_length=32)]
StepAction = Literal["click", "type", "press", "select", "hover", "wait"]
MatchMode = Literal["exact", "contains", "fuzzy"]

_REQUIRED = {
    "click": ("ref",),
    "hover": ("ref",),
    "type": ("ref", "text"),
    "select": ("ref", "text"),
    "press": ("key",),
    "wait": (),
}


class PreviewStep(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    action: StepAction
    ref: Ref | None = None
    text: str | None = Field(None, max_length=MAX_TEXT_CHARS)
    key: str | None = Field(None, max_length=64)
    wait_ms: int | None = Field(None, ge=1, le=MAX_WAIT_MS)

    @model_validator(mode="after")
    def _check_required_fields(self) -> Self:
        if missing := [name for name in _REQUIRED[self.action] if getattr(self, name) is None]:
            raise ValueError(f"{self.action} needs {' and '.join(missing)}")
        return self


class NavigateTask(Value):
    kind: Literal["navigate"] = "navigate"
    # None loads the present page again.
    url: str | None
    size: tuple[int, int] | None = None


class TabsTask(Value):
    kind: Literal["tabs"] = "tabs"
    select: int | None = None


class SnapshotTask(Value):
    kind: Literal["look"] = "look"
    offset: int = 0


class FindTask(Value):
    kind: Literal["find"] = "find"
    query: str
    role: str | None
    match_mode: MatchMode
    limit: int


class CaptureTask(Value):
    kind: Literal["capture"] = "capture"
    ref: str | None
    full_page: bool


class ActTask(Value):
    kind: Literal["act"] = "act"
    steps: tuple[PreviewStep, ...]
    accept_dialogs: bool
    snapshot: bool


PreviewTask = NavigateTask | TabsTask | SnapshotTask | FindTask | CaptureTask | ActTask


class DriverRequest(Value):
    task: PreviewTask = Field(discriminator="kind")
    seconds: float


class PreviewTab(Value):
    tab: int
    url: str
    selected: bool


class PreviewPage(Value):
    url: str
    title: str
    # The status of a navigation's response.
    http_status: Omissible[int] = None
    snapshot: Omissible[str] = None
    next_offset: Omissible[int] = None
    matches: Omissible[tuple[str, ...]] = None
    tabs: Omissible[tuple[PreviewTab, ...]] = None
    # Since the last reply.
    problems: Omissible[tuple[str, ...]] = None
    note: Omissible[str] = None


class PreviewResult(Value):
    sight: PreviewPage
    png_base64: str | None = None


class PreviewFailure(Value):
    code: Literal[
        Code.NOT_FOUND, Code.INVALID_ARGUMENTS, Code.TOO_LARGE, Code.BUSY, Code.PAGE_FAILED
    ]
    message: str = Field(max_length=2000)
    hint: str = Field(max_length=500)


def clip_text(untrusted: str, budget: int) -> str:
    """Returns as much of a page's text as fits, with any half surrogate pair replaced."""
    text = replies.head(untrusted, budget)
    return text.encode(errors="replace").decode() + ("" if text == untrusted else "…")
