"""What `hitch up` does about agents. It reads no configuration unless it is to install."""

import os
from collections.abc import Iterable
from typing import Literal

from typer import confirm

from hitch.values import Value
from hitch_cli.agents import files, known, receipt
from hitch_cli.agents.known import Agent
from hitch_cli.instance import Instance
from hitch_cli.terminal import note

_FILE = "agents.json"


class Answers(Value):
    version: Literal[1] = 1
    declined: tuple[str, ...] = ()


def fields() -> list[dict[str, object]]:
    return [{"name": agent.name, "installed": _has_hitch(agent)} for agent in known.found()]


def install(agents: Iterable[Agent]) -> None:
    """A failure is only a warning: hitch itself is up, and stays so."""
    for agent in agents:
        from hitch_cli.agents import registration
        from hitch_cli.agents.standing import complaints, standing

        now = standing(agent, after=registration.install)
        note(f"{agent.title}: {now.summary}", *complaints([now]))


def ask(instance: Instance) -> None:
    file = instance.folder / _FILE
    try:
        declined = Answers.model_validate_json(file.read_bytes()).declined
    except FileNotFoundError:
        declined = ()
    except ValueError:
        note(f"{file} is damaged, or was written by a newer hitch, so no agent is offered.")
        return
    for agent in known.found():
        if agent.name in declined or _has_hitch(agent):
            continue
        if confirm(f"Add hitch to {agent.title}, so that it can consult ChatGPT?", err=True):
            install([agent])
        else:
            declined = (*declined, agent.name)
            files.replace(file, Answers(declined=declined).model_dump_json().encode())
            note(f"hitch will not ask again. `hitch agents install {agent.name}` adds it.")


def _has_hitch(agent: Agent) -> bool:
    return os.path.exists(receipt.path(agent))
