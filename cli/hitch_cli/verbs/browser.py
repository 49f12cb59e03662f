from typing import Annotated

from typer import Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

app = Typer(help="Turn browser control on or off, or sign out.")

Yes = Annotated[bool, Option("--yes", help="Agree to the notice without being asked.")]


@app.command()
def enable(yes: Yes = False, as_json: Json = False) -> None:
    """Let local agents use your ChatGPT account, after a notice. `hitch login` offers this too.

    \b
    Examples:
      hitch browser enable
      HTTPS_PROXY=http://proxy:3128 hitch browser enable --yes
    """
    from hitch_cli.browser import switch
    from hitch_cli.instance import Instance

    switch.enable(Instance.current(), yes)
    answer(as_json, {"enabled": True}, "Browser control is on. Sign in with `hitch login`.")


@app.command()
def disable(as_json: Json = False) -> None:
    """Turn browser control off, also for agents that are running, and stop the browser.

    \b
    Example:
      hitch browser disable
    """
    from hitch_cli.browser import switch
    from hitch_cli.instance import Instance

    switch.disable(Instance.current())
    done = "Browser control is off. Your login is kept until `hitch browser logout`."
    answer(as_json, {"enabled": False}, done)


@app.command()
def status(as_json: Json = False) -> None:
    """Show whether browser control is on, and whether the browser runs. Starts nothing.

    \b
    Example:
      hitch browser status --json | jq .enabled
    """
    from hitch_cli import host, report
    from hitch_cli.browser import consent, container
    from hitch_cli.stack import Stack

    stack = Stack.current()
    given = consent.given(stack.instance)
    allowed = host.policy(stack.instance.config()).browser.allowed
    running, has_profile = bool(container.running(stack)), container.has_profile(stack)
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


@app.command()
def logout(as_json: Json = False) -> None:
    """Remove the browser's profile: its login, and which chat belongs to which agent.

    \b
    Example:
      hitch browser logout
    """
    from hitch_cli.browser import container
    from hitch_cli.stack import Stack

    stack = Stack.current()
    stack.require_engine()
    container.remove_profile(stack)
    done = "The browser's profile is removed, and your login with it. Your chats are not touched."
    answer(as_json, {"hasProfile": False}, done)
