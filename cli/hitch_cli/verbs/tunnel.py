from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.instance import Config
    from hitch_cli.stack import Stack

app = Typer(help="Choose and inspect the tunnel through which ChatGPT reaches hitch.")


@app.command()
def status(as_json: Json = False) -> None:
    """Show the tunnel and the connection. Changes nothing.

    \b
    Example:
      hitch tunnel status
    """
    from hitch_cli.stack import Stack

    _show(Stack.current(), as_json)


@app.command()
def quick(as_json: Json = False) -> None:
    """Use a Cloudflare quick tunnel, the default. It needs no account, but its address can change.

    \b
    Example:
      hitch tunnel quick
    """
    from hitch_cli.tunnels import choice

    stack = choice.engine_stack()
    with stack.instance.lock():
        config = choice.with_tunnel(stack.instance.config(), kind="quick", hostname=None)
        _choose(stack, choice.with_options(config, True, None), as_json)


@app.command()
def named(
    hostname: Annotated[str, Argument(metavar="HOSTNAME")],
    login: Annotated[
        bool, Option("--login", help="Log in to Cloudflare, and make the tunnel and its record.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Use a named Cloudflare tunnel, at a hostname in a domain of yours.

    Without --login, asks for the token of a tunnel that you made in Cloudflare's dashboard, or
    reads it from stdin.

    \b
    Examples:
      hitch tunnel named hitch.example.com --login
      hitch tunnel named hitch.example.com < token.txt
    """
    _set_up("named", hostname, login, as_json)


@app.command()
def ngrok(domain: Annotated[str, Argument(metavar="DOMAIN")], as_json: Json = False) -> None:
    """Use ngrok, at your account's static domain. Asks for the authtoken, or reads it from stdin.

    \b
    Example:
      hitch tunnel ngrok example.ngrok-free.app
    """
    _set_up("ngrok", domain, False, as_json)


@app.command()
def none(as_json: Json = False) -> None:
    """Close the tunnel, and serve this machine only. `hitch up --tunnel` opens it again.

    \b
    Example:
      hitch tunnel none
    """
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import choice, lifecycle

    stack = Stack.current()
    with stack.instance.lock():
        # First, so that it closes even if the bridge cannot be restarted.
        lifecycle.remove(stack)
        _choose(stack, choice.with_options(stack.instance.config(), False, None), as_json)


@app.command()
def transport(
    protocol: Annotated[Literal["http2", "quic", "auto"], Argument()], as_json: Json = False
) -> None:
    """Choose how a Cloudflare tunnel dials out: http2 (TCP, the default), quic (UDP) or auto.

    A quick tunnel gets a new address when this changes.

    \b
    Example:
      hitch tunnel transport quic
    """
    from hitch_cli.tunnels import choice

    stack = choice.engine_stack()
    with stack.instance.lock():
        _choose(stack, choice.with_tunnel(stack.instance.config(), transport=protocol), as_json)


@app.command()
def restart(as_json: Json = False) -> None:
    """Start the tunnel afresh. A quick tunnel gets a new address.

    \b
    Example:
      hitch tunnel restart
    """
    from hitch_cli.tunnels import choice, lifecycle

    stack = choice.engine_stack()
    with stack.instance.lock():
        stack.owner()  # refuses when hitch is not running
        lifecycle.remove(stack)
        lifecycle.ensure(stack)
        _show(stack, as_json)


@app.command()
def logs(
    count: Annotated[int, Option("--lines", "-n", min=0, metavar="N", help="How many.")] = 50,
    as_json: Json = False,
) -> None:
    """Show what the tunnel's program has printed.

    \b
    Example:
      hitch tunnel logs -n 200
    """
    from hitch_cli.tunnels import choice, output, standing

    stack = choice.engine_stack()
    found = standing.container(stack)
    lines = output.recent(stack, found, count) if found else []
    answer(as_json, {"lines": lines}, *(lines if found else ["No tunnel is open."]))


def _set_up(kind: str, hostname: str, by_login: bool, as_json: bool) -> None:
    from hitch.containers.tunnel import origin
    from hitch.settings import Tunnel
    from hitch_cli.tunnels import choice, credentials, lifecycle, login

    tunnel = Tunnel.model_validate({"kind": kind, "hostname": choice.hostname(hostname)})
    token = None if by_login else credentials.ask(tunnel)
    stack = choice.engine_stack()
    with stack.instance.lock():
        config = choice.with_tunnel(stack.instance.config(), kind=kind, hostname=tunnel.hostname)
        credentials.store(stack, tunnel, token or login.provision(stack, tunnel))
        # A program reads its token only as it starts.
        lifecycle.remove(stack)
        route = f"In Cloudflare's dashboard, route the hostname to {origin(stack.instance.id)}"
        needs_route = kind == "named" and not by_login
        _choose(stack, choice.with_options(config, True, None), as_json, *([route] * needs_route))


def _choose(stack: "Stack", config: "Config", as_json: bool, *heading: str) -> None:
    from hitch_cli.tunnels import choice

    is_running = choice.put_in_force(stack, config)
    _show(stack, as_json, *heading, *([] if is_running else ["Remembered for the next start."]))


def _show(stack: "Stack", as_json: bool, *heading: str) -> None:
    from hitch.containers.tunnel import origin
    from hitch_cli import report
    from hitch_cli.tunnels.standing import standing

    now = standing(stack)
    fields = now.model_dump() | {"serviceUrl": origin(stack.instance.id)}
    address = [report.row("Address", now.public_url)] if now.public_url else []
    answer(as_json, fields, *heading, *address, *report.way_in_lines(now), *report.advice(now))
