"""What the owner's command line asks for. Nothing in a plan or a workspace has a say in it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from hitch.errors import Code, HitchError
from hitch.handoff.plan import Plan
from hitch_cli.agents.argv import Launch, headless
from hitch_cli.agents.template import Template

CUSTOM = "custom"


class File(StrEnum):
    """The private files of one iteration. Each has a placeholder, such as {{plan_file}}."""

    PLAN = "plan.md"
    STATUS = "status.md"
    DIFF = "diff.patch"
    LOG = "agent.log"
    TESTS = "tests.log"
    REVIEW = "review.md"

    @property
    def placeholder(self) -> str:
        return f"{self.name.lower()}_file"


class Role(StrEnum):
    AGENT = "agent"
    TESTS = "tests"
    REVIEWER = "reviewer"


@dataclass(frozen=True)
class Orders:
    agent: str
    model: str | None
    # With none for the agent, it is one that hitch knows how to start.
    templates: dict[Role, Template]
    seconds: float
    asks: bool

    @classmethod
    def given(
        cls,
        agent: str | None,
        model: str | None,
        timeout_ms: int,
        yes: bool,
        commands: dict[Role, str | None],
    ) -> Self:
        templates = {role: _parsed(role, c) for role, c in commands.items() if c is not None}
        if Role.AGENT not in templates and agent in (None, CUSTOM):
            raise _misuse("Nothing says what to run.", "Give --agent codex, opencode or pi.")
        if not model and any("model" in each.placeholders for each in templates.values()):
            raise _misuse("A command has {{model}}, and no model is given.", "Give --model.")
        return cls(agent or CUSTOM, model, templates, timeout_ms / 1000, not yes)

    def launches(self, plan: Plan, root: Path, folder: Path) -> dict[Role, Launch]:
        """All that one iteration may start, whose private files are in `folder`."""
        values = {file.placeholder: str(folder / file) for file in File}
        values |= {"plan_text": plan.text, "model": self.model or "", "root": str(root)}
        own = {role: Launch(each.fill(values), None, root) for role, each in self.templates.items()}
        agent = own.get(Role.AGENT) or headless(self.agent, root, plan.text, self.model)
        return {Role.AGENT: agent} | own


def _parsed(role: Role, command: str) -> Template:
    files = [file.placeholder for file in (File if role is Role.REVIEWER else [File.PLAN])]
    return Template.parse(command, names=["model", "root"], texts=["plan_text"], files=files)


def _misuse(message: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, message, f"{hint} --command takes any other program.")
