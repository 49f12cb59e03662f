from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def restart(as_json: Json = False) -> None:
    """Stop and start again, and keep every grant.

    \b
    Example:
      hitch restart
    """
    from hitch_cli import report, startup
    from hitch_cli.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        config = stack.instance.config()
        if not config.roots:
            raise HitchError(
                Code.NO_WORKSPACE, "There is no folder to serve.", "Run `hitch up -w DIR`."
            )
        stack.stop()
        status = startup.start(stack, config)
        fields = report.fields(stack, status) | {"grantsKept": True}
        headline = "hitch has restarted at the same address, and every grant is kept."
        answer(as_json, fields, headline, "", *report.lines(stack, status))
