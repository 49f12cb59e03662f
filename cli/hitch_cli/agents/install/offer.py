"""Offers, during `hitch up`, to add hitch to the agents that are installed.

It reads no agent's configuration, and loads no editor for it, unless it is going to install.
"""

import os
from collections.abc import Iterable
from typing import Literal

from typer import confirm

from hitch.common.values import Value
from hitch_cli.agents import programs
from hitch_cli.agents.install import receipts
from hitch_cli.agents.programs import LocalAgent
from hitch_cli.common.terminal import note
from hitch_cli.deploy.instance import Instance

_FILE = "agents.json"


class DeclinedAgents(Value):
    version: Literal[1] = 1
    declined: tuple[str, ...] = ()


def agent_fields() -> list[dict[str, object]]:
    return [
        {"name": agent.name, "installed": _has_hitch(agent)}
        for agent in programs.installed_agents()
    ]


def install_into(agents: Iterable[LocalAgent]) -> None:
    """Registers hitch with each agent. A failure is only a warning, since hitch itself is up."""
    for agent in agents:
        from hitch_cli.agents.install import registration

        status = registration.install_status(agent, after=registration.register_hitch)
        note(f"{agent.title}: {status.summary}", *registration.error_lines([status]))


def offer_installation(instance: Instance) -> None:
    """Asks about each agent that lacks hitch, and remembers a no."""
    file = instance.folder / _FILE
    try:
        declined = DeclinedAgents.model_validate_json(file.read_bytes()).declined
    except FileNotFoundError:
        declined = ()
    except ValueError:
        note(f"{file} is damaged, or was written by a newer hitch, so no agent is offered.")
        return
    for agent in programs.installed_agents():
        if agent.name in declined or _has_hitch(agent):
            continue
        if confirm(f"Add hitch to {agent.title}, so that it can consult ChatGPT?", err=True):
            install_into([agent])
        else:
            declined = (*declined, agent.name)
            instance.write(_FILE, DeclinedAgents(declined=declined).model_dump_json())
            note(f"hitch will not ask again. `hitch agents install {agent.name}` adds it.")


def _has_hitch(agent: LocalAgent) -> bool:
    return os.path.exists(receipts.receipt_path(agent))
