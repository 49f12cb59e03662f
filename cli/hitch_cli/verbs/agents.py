from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Typer

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer, note
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.agents.standing import Standing

app = Typer(help="Let Codex, OpenCode and zcode consult ChatGPT.")
Names = Annotated[list[str] | None, Argument(metavar="[NAME]...", help="codex, opencode, zcode")]


@app.command()
def install(names: Names = None, as_json: Json = False) -> None:
    """Add hitch's MCP server and the @chatgpt skill to agents. Default: those that are found.

    \b
    Examples:
      hitch agents install
      hitch agents install codex
    """
    from hitch_cli.agents import known, registration
    from hitch_cli.agents.standing import standing

    agents = known.named(names) if names else known.found()
    if not agents:
        hint = "Install Codex, OpenCode or zcode, or name one: `hitch agents install codex`."
        raise HitchError(Code.NOT_FOUND, "No agent was found on this machine.", hint)
    standings = [standing(agent, after=registration.install) for agent in agents]
    _show(as_json, standings, "Start the agent anew, and write @chatgpt in a request.")


@app.command()
def remove(names: Names = None, as_json: Json = False) -> None:
    """Take back what was installed, and nothing else. Default: from every agent.

    \b
    Example:
      hitch agents remove opencode
    """
    from hitch_cli.agents import known, registration
    from hitch_cli.agents.standing import standing

    agents = known.named(names) if names else known.every()
    _show(as_json, [standing(agent, after=registration.remove) for agent in agents])


@app.command("list")
def list_(names: Names = None, as_json: Json = False) -> None:
    """Show which agents are found, and whether they have hitch.

    \b
    Example:
      hitch agents list
    """
    from hitch_cli.agents import known
    from hitch_cli.agents.standing import standing

    _show(as_json, [standing(agent) for agent in (known.named(names) if names else known.every())])


def _show(as_json: bool, standings: list["Standing"], *closing: str) -> None:
    from hitch_cli.agents.standing import complaints

    fields: dict[str, object] = {"agents": [each.model_dump() for each in standings]}
    rows = [f"{each.name:<9} {each.summary}" for each in standings]
    if not (errors := [each.error for each in standings if each.error]):
        answer(as_json, fields, *rows, *closing)
        return
    answer(as_json, fields | {"ok": False, "error": errors[0].model_dump()}, *rows)
    note(*(() if as_json else complaints(standings)))
    raise Exit(1)
