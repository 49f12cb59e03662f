"""The owner's options for a handoff, and the prompt that shows exactly what would run.

The options come only from the command line. Nothing in a plan or a workspace affects them.
"""

import re
import shlex
import sys
import termios
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from hitch.common.errors import Code, HitchError
from hitch.toolsets.handoff.folder import HandoffPlan
from hitch_cli.agents.programs import AgentCommand, headless_command
from hitch_cli.agents.template import CommandTemplate
from hitch_cli.common.terminal import note

CUSTOM = "custom"

# Python calls variation selectors printable, though a terminal shows nothing of them.
_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


class IterationFile(StrEnum):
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


class HandoffRole(StrEnum):
    AGENT = "agent"
    TESTS = "tests"
    REVIEWER = "reviewer"


@dataclass(frozen=True)
class HandoffOptions:
    agent: str
    model: str | None
    # Without a template for the agent, it is one that hitch knows how to start.
    templates: dict[HandoffRole, CommandTemplate]
    seconds: float
    asks: bool

    @classmethod
    def parse(
        cls,
        agent: str | None,
        model: str | None,
        timeout_ms: int,
        yes: bool,
        commands: dict[HandoffRole, str | None],
    ) -> Self:
        templates = {
            role: _parse_template(role, c) for role, c in commands.items() if c is not None
        }
        if HandoffRole.AGENT not in templates and agent in (None, CUSTOM):
            raise _usage_error("Nothing says what to run.", "Give --agent codex, opencode or pi.")
        if not model and any("model" in each.placeholders for each in templates.values()):
            raise _usage_error("A command has {{model}}, and no model is given.", "Give --model.")
        return cls(agent or CUSTOM, model, templates, timeout_ms / 1000, not yes)

    def commands(
        self, plan: HandoffPlan, root: Path, folder: Path
    ) -> dict[HandoffRole, AgentCommand]:
        """Returns all that one iteration may start. Its private files are in `folder`."""
        values = {file.placeholder: str(folder / file) for file in IterationFile}
        values |= {"plan_text": plan.text, "model": self.model or "", "root": str(root)}
        own = {
            role: AgentCommand(each.fill(values), None, root)
            for role, each in self.templates.items()
        }
        agent = own.get(HandoffRole.AGENT) or headless_command(
            self.agent, root, plan.text, self.model
        )
        return {HandoffRole.AGENT: agent} | own


def require_terminal(options: HandoffOptions) -> None:
    """Raises if the owner has to be asked and there is no terminal to show the plan on."""
    if options.asks and not (sys.stdin.isatty() and sys.stderr.isatty()):
        message = "There is no terminal to ask on, so nothing was run."
        hint = "Run it in a terminal. With --yes, whatever plan is there runs unseen."
        raise HitchError(Code.DISPATCH_UNAUTHORIZED, message, hint)


def show_plan(
    plan: HandoffPlan, commands: Mapping[HandoffRole, AgentCommand], seconds: float
) -> None:
    lines = plan.text.removesuffix("\n").split("\n")
    # With the margin, no line of the plan can pass for one of hitch's own.
    note("", *(f"| {_escape_invisible(line)}" for line in lines), "")
    note(f"Plan      {len(lines)} line(s), sha256 {plan.sha256[:12]}")
    for role, command in commands.items():
        words = (word.replace(plan.text, "<the plan>") for word in command.argv)
        given = " < the plan" if command.stdin else ""
        note(f"{role.capitalize():<9} {shlex.join(words)}{given}")
    folder = commands[HandoffRole.AGENT].cwd
    note(f"Runs      in {folder}, as you, outside hitch's sandbox, for up to {seconds:g} s each")


def ask_to_run(options: HandoffOptions) -> bool:
    if not options.asks:
        return True
    require_terminal(options)
    # Input typed before this plan was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _parse_template(role: HandoffRole, command: str) -> CommandTemplate:
    offered = IterationFile if role is HandoffRole.REVIEWER else [IterationFile.PLAN]
    files = [file.placeholder for file in offered]
    return CommandTemplate.parse(command, names=["model", "root"], texts=["plan_text"], files=files)


def _usage_error(message: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, message, f"{hint} --command takes any other program.")


def _escape_invisible(line: str) -> str:
    """Escapes the characters that an agent would read but the owner would not see."""
    return "".join(
        each
        if each == "\t" or (each.isprintable() and not _SELECTOR.match(each))
        else ascii(each)[1:-1]
        for each in line
    )
