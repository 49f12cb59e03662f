"""MERGED: write one docstring for this file."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, note

browser_app = Typer(help="Turn browser control on or off, or sign out.")

Yes = Annotated[bool, Option("--yes", help="Agree to the notice without being asked.")]


@browser_app.command()
def enable(yes: Yes = False, as_json: Json = False) -> None:
    """Let local agents use your ChatGPT account, after a notice. `hitch login` offers this too.

    \b
    Examples:
      hitch browser enable
      HTTPS_PROXY=http://proxy:3128 hitch browser enable --yes
    """
    from hitch_cli.agents.browser import sign_in
    from hitch_cli.deploy.instance import Instance

    sign_in.enable_browser(Instance.current(), yes)
    answer(as_json, {"enabled": True}, "Browser control is on. Sign in with `hitch login`.")


@browser_app.command()
def disable(as_json: Json = False) -> None:
    """Turn browser control off, also for agents that are running, and stop the browser.

    \b
    Example:
      hitch browser disable
    """
    from hitch_cli.agents.browser import sign_in
    from hitch_cli.deploy.instance import Instance

    sign_in.disable_browser(Instance.current())
    done = "Browser control is off. Your login is kept until `hitch browser logout`."
    answer(as_json, {"enabled": False}, done)


@browser_app.command()
def status(as_json: Json = False) -> None:
    """Show whether browser control is on, and whether the browser runs. Starts nothing.

    \b
    Example:
      hitch browser status --json | jq .enabled
    """
    from hitch_cli.admin import report
    from hitch_cli.agents.browser import container, preferences
    from hitch_cli.deploy import host
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    given = preferences.read_consent(stack.instance)
    allowed = host.load_policy(stack.instance.config()).browser.allowed
    running, has_profile = bool(container.running_browser(stack)), container.profile_exists(stack)
    # Without its password.
    proxy = given.proxy and given.proxy.partition("://")[2].rpartition("@")[2]
    control = "on" if given.enabled else "off"
    answer(
        as_json,
        {"enabled": given.enabled and allowed, "allowed": allowed, "running": running}
        | {"hasProfile": has_profile, "proxy": proxy},
        f"Browser control is {control if allowed else 'forbidden by your policy'}.",
        report.row("Browser", "running" if running else "not running"),
        report.row("Profile", "kept, with any login in it" if has_profile else "none"),
        report.row("Proxy", proxy or "none"),
    )


@browser_app.command()
def logout(as_json: Json = False) -> None:
    """Remove the browser's profile: its login, and which chat belongs to which agent.

    \b
    Example:
      hitch browser logout
    """
    from hitch_cli.agents.browser import container
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    container.remove_profile(stack)
    done = "The browser's profile is removed, and your login with it. Your chats are not touched."
    answer(as_json, {"hasProfile": False}, done)


def login(
    timeout: Annotated[
        float, Option(min=0, max=1440, metavar="MINUTES", help="How long to wait for you.")
    ] = 5,
    no_wait: Annotated[bool, Option("--no-wait", help="Give the address, and return.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show the browser's window, so that you can sign in to ChatGPT or answer a challenge.

    \b
    Examples:
      hitch login
      hitch login --yes --no-wait --json | jq -r .url
    """
    from hitch_cli.agents.browser import sign_in
    from hitch_cli.agents.browser.container import ContainerDriver
    from hitch_cli.deploy.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    sign_in.enable_browser(stack.instance, yes)
    client = ContainerDriver(stack.instance)
    signed_in = sign_in.is_signed_in(client.show_login())
    url, seconds = client.window()
    lines = [f"The browser's window, once and within {seconds // 60} minutes:", f"  {url}"]
    if not as_json:
        sign_in.open_on_desktop(url)
    if not (signed_in or no_wait):
        note(*lines, "Waiting for you to sign in there. Ctrl+C leaves the window open.")
        sign_in.wait_for_login(client, timeout * 60)
        signed_in, lines = True, ["Signed in. Local agents can now consult ChatGPT."]
    elif signed_in:
        lines.insert(0, "You are signed in already.")
    answer(as_json, {"signedIn": signed_in, "url": url}, *lines)


if TYPE_CHECKING:
    from hitch_cli.deploy.tunnels.health import Reachability

NAME_CHARS = 50
MAX_MINUTES = 60


def connector_setup(
    manual: Annotated[bool, Option("--manual", help="Only print the steps.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Change nothing. Show which targets are found.")
    ] = False,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The plugin's name. [default: hitch]")
    ] = None,
    timeout: Annotated[
        float, Option("--timeout", metavar="MINUTES", help="For the browser's part.")
    ] = 5,
    as_json: Json = False,
) -> None:
    """Print the steps that add hitch to ChatGPT. With browser control on, carry them out.

    \b
    Examples:
      hitch connector-setup
      hitch connector-setup --dry-run
      hitch connector-setup --manual --name "hitch laptop"
    """
    from hitch.browser.messages import SetupOutcome
    from hitch_cli.agents.browser import connector
    from hitch_cli.agents.browser.container import ContainerDriver
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels import health
    from hitch_cli.deploy.tunnels.health import check_reachability

    title = health.PLUGIN_NAME if name is None else " ".join(name.split())
    _check(title, timeout)
    stack = Stack.current()
    owner, now = stack.admin_client(), check_reachability(stack)
    url = _address(now)
    is_connected = now.connection.state == "connected"
    why_not = "" if manual else connector.why_unavailable(stack.instance)
    if is_connected and name is None and not dry_run:
        why_not = "A client is connected already. For a second plugin, give --name."
    if why_not is None:
        note("Opening ChatGPT's settings in hitch's browser...")
        outcome = connector.set_up_connector(
            ContainerDriver(stack.instance), owner, title, url, timeout * 60, dry_run
        )
        lines = [*connector.outcome_lines(outcome, dry_run)]
    else:
        outcome, lines = SetupOutcome(), [why_not, ""] if why_not else []
    fields = connector.outcome_fields(outcome, dry_run) | {"connectorName": title, "mcpUrl": url}
    fields["automatic"] = why_not is None
    if outcome.problem or why_not is not None:
        is_stale = now.connection.last_call is not None and not is_connected and name is None
        delete_first = is_stale or connector.leaves_a_plugin(outcome)
        # The new code also ends the one that the browser was given.
        pairing = None if dry_run else owner.pairing()
        by_hand = connector.ManualSetup(title, url, pairing, delete_first)
        fields["manualFallback"] = by_hand.fields()
        lines += by_hand.lines()
    answer(as_json, fields, *lines)
    raise Exit(1 if outcome.problem else 0)


def _check(name: str, minutes: float) -> None:
    if not (0 < len(name) <= NAME_CHARS and name.isprintable()):
        message = f"--name takes 1 to {NAME_CHARS} printable characters."
        raise HitchError(Code.INVALID_ARGUMENTS, message, 'Try --name "hitch laptop".')
    if not 0 < minutes <= MAX_MINUTES:
        message = f"--timeout is in minutes, above 0 and up to {MAX_MINUTES}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave it out for 5.")


def _address(now: "Reachability") -> str:
    if now.public_url and now.tunnel.ok:
        return now.public_url
    # For a hitch that is only local, the last line is the one about ChatGPT.
    hint = " ".join(now.connection.advice[-1:] if now.tunnel.ok else now.tunnel.advice[:1])
    message = "hitch has no public address that works, so ChatGPT cannot reach it."
    raise HitchError(Code.TUNNEL_FAILED, message, hint or "See `hitch status`.")
