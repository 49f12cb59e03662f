from hitch.errors import HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def status(as_json: Json = False) -> None:
    """Show what is running. Changes nothing.

    \b
    Examples:
      hitch status
      hitch status --json | jq .running
    """
    from hitch.containers.browser import ROLE as BROWSER
    from hitch_cli import report
    from hitch_cli.dispatch.life import Dispatcher
    from hitch_cli.interrupted import find_interrupted
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels.standing import container, standing

    stack = Stack.current()
    services, tunnel = stack.services(), container(stack)
    browser = stack.service(BROWSER)
    every = filter(None, [*services, tunnel, browser])
    containers = [{"role": s.role, "id": s.id, "state": s.state} for s in every]
    fields: dict[str, object] = {"instance": stack.instance.id, "containers": containers}
    listed = filter(None, [*services, browser])
    rows = [report.row(s.role.capitalize(), f"{s.state}  {s.id[:12]}") for s in listed]
    if (
        is_dispatching := Dispatcher(stack.instance).is_running()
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
        live = stack.owner().status()
    except HitchError as error:
        rows += [report.row("Tunnel", f"{tunnel.state}  {tunnel.id[:12]}")] if tunnel else []
        answer(as_json, fields | {"running": False}, f"{error.message} {error.hint}", *rows)
        return
    if "preview" in live.toolsets:
        count = stack.previews() if stack.in_force()[0].preview_image else None
        fields["previews"] = count
        rows.append(report.previews_line(stack, count))
    is_whole = [s.is_running for s in services] == [True, True]
    headline = "hitch is running." if is_whole else "hitch cannot run commands. Run `hitch up`."
    now = standing(stack)
    details = fields | {"running": is_whole} | report.fields(stack, live, now)
    answer(
        as_json, details, headline, "", *report.lines(stack, live, now), *rows, *report.advice(now)
    )
