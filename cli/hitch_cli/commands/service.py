"""MERGED: write one docstring for this file."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import BadParameter, Option

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer

STOPPED = "hitch has stopped. Every grant is kept, so after `hitch up` nothing has to pair again."
TUNNEL_OPEN = "The quick tunnel stays open, so its address is kept. `hitch off` closes it."


def stop(as_json: Json = False) -> None:
    """Stop, and keep every grant and a quick tunnel's address.

    \b
    Example:
      hitch stop
    """
    from hitch_cli.agents.browser import container
    from hitch_cli.deploy.dispatcher_process import DispatcherProcess
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels import lifecycle

    stack = Stack.current()
    with stack.instance.lock():
        # Before the browser, which it would start again for a report.
        DispatcherProcess(stack.instance).stop()
        container.stop_browser(stack)
        tunnel_open = lifecycle.stop(stack)
    fields = {"running": False, "grantsKept": True, "tunnelOpen": tunnel_open}
    answer(as_json, fields, *stopped_lines(tunnel_open))


def stopped_lines(tunnel_open: bool) -> tuple[str, ...]:
    return (STOPPED, TUNNEL_OPEN) if tunnel_open else (STOPPED,)


def off(
    purge: Annotated[
        bool, Option("--purge", help="Also remove the volumes, and the browser's login.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Purge even if an interrupted change cannot be rolled back.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Revoke every grant, close the tunnel, and stop.

    Your folders stay registered, and a change that a crash left half written is rolled back.
    A quick tunnel's address is lost.

    \b
    Examples:
      hitch off
      hitch off --purge
    """
    from hitch_cli.agents.browser import container
    from hitch_cli.agents.dispatch.store import PinStore
    from hitch_cli.deploy.dispatcher_process import DispatcherProcess
    from hitch_cli.deploy.host_journal import HostJournal
    from hitch_cli.deploy.recovery import roll_back
    from hitch_cli.deploy.stack import Stack, revoke_and_stop
    from hitch_cli.deploy.tunnels import lifecycle

    stack = Stack.current()
    with stack.instance.lock():
        # First, so that nothing is left open to the outside if a later step fails.
        lifecycle.remove_tunnel(stack)
        # Before the browser, which it would start again for a report.
        DispatcherProcess(stack.instance).stop()
        PinStore(stack.instance).clear()
        container.stop_browser(stack)
        # A purge takes the grants with their volume, and has to work when that is damaged.
        if purge:
            stack.stop()
        else:
            revoke_and_stop(stack)
        rolled_back = []
        try:
            rolled_back = roll_back(stack)
        except Exception:
            if not (purge and force):
                # The journal stays, but access ends all the same.
                if purge:
                    revoke_and_stop(stack)
                stack.remove(volumes=False)
                raise
        stack.remove(volumes=purge)
        if purge:
            HostJournal(stack.instance).remove()
    outcome = "its volumes are removed, with every grant" if purge else "every grant is revoked"
    fields = {"running": False, "revoked": True, "purged": purge, "rolledBack": rolled_back}
    answer(as_json, fields, f"hitch has stopped, and {outcome}.")


def restart(as_json: Json = False) -> None:
    """Stop and start again, and keep every grant and a quick tunnel's address.

    \b
    Example:
      hitch restart
    """
    from hitch_cli.admin import report
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels import lifecycle
    from hitch_cli.deploy.tunnels.health import check_reachability, tunnel_container

    stack = Stack.current()
    with stack.instance.lock():
        config = stack.instance.config()
        if not config.roots:
            raise HitchError(
                Code.NO_WORKSPACE, "There is no folder to serve.", "Run `hitch up -w DIR`."
            )
        before = tunnel_container(stack)
        stack.stop()
        status = lifecycle.start(stack, config)
        now = check_reachability(stack)
        fields = report.status_fields(stack, status, now) | {"grantsKept": True}
        after = tunnel_container(stack)
        # A quick tunnel's address lasts as long as one run of its program.
        is_same_run = before and after and before.started_at == after.started_at
        is_same = now.tunnel.ok and (now.tunnel.kind != "quick" or is_same_run)
        where = " at the same address" if is_same else ""
        headline = f"hitch has restarted{where}, and every grant is kept."
        answer(
            as_json,
            fields,
            headline,
            "",
            *report.status_lines(stack, status, now),
            *report.advice_lines(now),
        )


def status(as_json: Json = False) -> None:
    """Show what is running. Changes nothing.

    \b
    Examples:
      hitch status
      hitch status --json | jq .running
    """
    from hitch.launcher.containers.browser import ROLE as BROWSER
    from hitch_cli.admin import report
    from hitch_cli.deploy.dispatcher_process import DispatcherProcess
    from hitch_cli.deploy.recovery import find_interrupted
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels.health import check_reachability, tunnel_container

    stack = Stack.current()
    services, tunnel = stack.services(), tunnel_container(stack)
    browser = stack.service(BROWSER)
    every = filter(None, [*services, tunnel, browser])
    containers = [{"role": s.role, "id": s.id, "state": s.state} for s in every]
    fields: dict[str, object] = {"instance": stack.instance.id, "containers": containers}
    listed = filter(None, [*services, browser])
    rows = [report.row(s.role.capitalize(), f"{s.state}  {s.id[:12]}") for s in listed]
    if (
        is_dispatching := DispatcherProcess(stack.instance).is_running()
    ) or stack.instance.config().dispatch:
        state = "running" if is_dispatching else "stopped"
        fields["dispatcher"] = state
        rows.append(report.row("Dispatcher", state))
    interrupted = find_interrupted(stack)
    fields["interruptedChanges"] = [change.model_dump() for change in interrupted]
    for change in interrupted:
        what = f"{change.change_id} is half written in {change.place}."
        rows.append(report.row("Interrupted", f"{what} `hitch stop` or `hitch off` rolls it back."))
    try:
        live = stack.admin_client().status()
    except HitchError as error:
        rows += [report.row("Tunnel", f"{tunnel.state}  {tunnel.id[:12]}")] if tunnel else []
        answer(as_json, fields | {"running": False}, f"{error.message} {error.hint}", *rows)
        return
    if "preview" in live.toolsets:
        count = stack.previews() if stack.running_settings()[0].preview_image else None
        fields["previews"] = count
        rows.append(report.previews_line(stack, count))
    is_whole = [s.is_running for s in services] == [True, True]
    headline = "hitch is running." if is_whole else "hitch cannot run commands. Run `hitch up`."
    now = check_reachability(stack)
    details = fields | {"running": is_whole} | report.status_fields(stack, live, now)
    answer(
        as_json,
        details,
        headline,
        "",
        *report.status_lines(stack, live, now),
        *rows,
        *report.advice_lines(now),
    )


def logs(
    count: Annotated[int, Option("--lines", "-n", min=0, metavar="N", help="How many.")] = 50,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until Ctrl+C.")] = False,
    as_json: Json = False,
) -> None:
    """Show the logs of the bridge, the launcher, the browser and the dispatcher.

    \b
    Examples:
      hitch logs -n 200
      hitch logs -f
    """
    import hitch_cli.deploy.logs
    from hitch_cli.deploy.stack import Stack

    if follow and as_json:
        raise BadParameter("--json prints one object, so it cannot follow.")
    stack = Stack.current()
    lines = hitch_cli.deploy.logs.recent(stack, count)
    answer(as_json, {"lines": [asdict(line) for line in lines]}, *map(str, lines))
    if follow:
        with suppress(KeyboardInterrupt):
            hitch_cli.deploy.logs.follow(stack)
