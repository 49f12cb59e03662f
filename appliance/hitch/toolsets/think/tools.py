"""Short worksheets for thinking a problem through. No model runs behind them."""

from importlib.resources import files
from typing import Annotated

import yaml
from pydantic import Field, StringConstraints

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.replies import CONTENT_CHARS
from hitch.common.values import Value
from hitch.tools.framework.tool import Arguments, Call, Tool, tool

NOTE = "No model runs behind this: it gives fixed questions, for you to answer."

Item = Annotated[str, Field(max_length=300)]


class ThinkArguments(Arguments):
    problem: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
    ideas: list[Item] = Field(default_factory=list, max_length=20)
    constraints: list[Item] = Field(default_factory=list, max_length=20)


class Worksheet(Value):
    purpose: str
    steps: dict[str, str]
    finish: str


class WorksheetReply(Worksheet):
    problem: str
    ideas: list[str]
    constraints: list[str]
    note: str = NOTE


def _build_capability(name: str, worksheet: Worksheet) -> Tool:
    def think(call: Call, arguments: ThinkArguments) -> WorksheetReply:
        reply = WorksheetReply(**dict(worksheet), **arguments.model_dump(exclude={"workspace"}))
        if len(reply.model_dump_json()) > CONTENT_CHARS:
            raise HitchError(Code.TOO_LARGE, "That is too long for a reply.", "Shorten it.")
        return reply

    think.__name__, think.__doc__ = f"think_{name}", f"{worksheet.purpose} {NOTE}"
    return tool(worksheet.purpose, Scope.READ)(think)


_WORKSHEETS = yaml.safe_load(files(__package__).joinpath("worksheets.yaml").read_bytes())
GENERATED = tuple(
    _build_capability(name, Worksheet(**worksheet)) for name, worksheet in _WORKSHEETS.items()
)
