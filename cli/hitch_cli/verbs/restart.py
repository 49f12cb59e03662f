from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def restart(as_json: Json = False) -> None:
    """Stop and start again, and keep every grant and a quick tunnel's address.

    \b
    Example:
      hitch restart
    """
    from hitch_cli import report
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import lifecycle
    from hitch_cli.tunnels.standing import container, standing

    stack = Stack.current()
    with stack.instance.lock():
        config = stack.instance.config()
        if not config.roots:
            raise HitchError(
                Code.NO_WORKSPACE, "There is no folder to serve.", "Run `hitch up -w DIR`."
            )
        before = container(stack)
        stack.stop()
        status = lifecycle.start(stack, config)
        now = standing(stack)
        fields = report.fields(stack, status, now) | {"grantsKept": True}
        after = container(stack)
        # A quick tunnel's address lasts as long as one run of its program.
        is_same_run = before and after and before.started_at == after.started_at
        is_same = now.tunnel.ok and (now.tunnel.kind != "quick" or is_same_run)
        where = " at the same address" if is_same else ""
        headline = f"hitch has restarted{where}, and every grant is kept."
        answer(
            as_json, fields, headline, "", *report.lines(stack, status, now), *report.advice(now)
        )
