"""How hitch stands with an agent: for the verbs `agents`, `up` and `doctor`."""

from collections.abc import Callable, Iterator

from hitch.errors import Code, HitchError
from hitch.values import Omissible, Value
from hitch_cli.agents import entry, receipt, registration, skill
from hitch_cli.agents.known import Agent
from hitch_cli.agents.receipt import State


class Problem(Value):
    code: Code
    message: str
    hint: str


class Standing(Value):
    name: str
    found: bool
    config: Omissible[str] = None
    server: Omissible[State] = None
    skill: Omissible[State] = None
    error: Omissible[Problem] = None

    @property
    def summary(self) -> str:
        if self.error:
            return "failed"
        if not self.found:
            return "not found"
        return f"server {self.server}, skill {self.skill}  ({self.config})"


def standing(agent: Agent, after: Callable[[Agent], None] = lambda _: None) -> Standing:
    """A failure is part of the answer, so that one agent's does not hold up the others."""
    try:
        after(agent)
        config = registration.config_of(agent)
        server: State = "absent" if config.entry is None else "theirs"
        if registration.is_ours(agent, config):
            server = "current" if config.entry == entry.wanted(agent, config.entry) else "outdated"
        return Standing(
            name=agent.name,
            found=agent.is_found,
            config=str(config.path),
            server=server,
            skill=skill.state(agent, receipt.read(agent) or receipt.Receipt()),
        )
    except HitchError as error:
        problem = Problem(code=error.code, message=error.message, hint=error.hint)
    except OSError as error:
        hint = f"Check that you may read and write {agent.home}, and that its disk has room."
        problem = Problem(code=Code.WRITE_FAILED, message=f"{error}.", hint=hint)
    return Standing(name=agent.name, found=agent.is_found, error=problem)


def complaints(standings: list[Standing]) -> Iterator[str]:
    for each in standings:
        if each.error:
            yield from (f"hitch: {each.error.message}", f"hint: {each.error.hint}")
