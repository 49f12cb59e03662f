import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer

if TYPE_CHECKING:
    from hitch_cli.deploy.stack import Stack

policy_app = Typer(help="Check the policy, ask what it decides, and allow a hidden file.")


@policy_app.command()
def check(
    file: Annotated[str | None, Argument(metavar="[FILE]")] = None,
    team: Annotated[bool, Option("--team", help="FILE is a team's ceiling.")] = False,
    as_json: Json = False,
) -> None:
    """Validate a file, or else all that `hitch up` would read. It needs no engine.

    FILE is a policy, a .c2c.json or a .c2cignore.

    \b
    Examples:
      hitch policy check
      hitch policy check --team policy.yaml
    """
    from hitch_cli.admin.policy.check import check_file, check_instance
    from hitch_cli.admin.policy.summaries import clamp_lines
    from hitch_cli.deploy.instance import Instance

    if team and not file:
        raise BadParameter("--team needs a FILE.")
    found = check_file(Path(file), team) if file else check_instance(Instance.current())
    lines = (*(f"Valid: {each}" for each in found.files), *clamp_lines(found.clamped))
    answer(as_json, found.model_dump(mode="json"), *lines)


@policy_app.command()
def explain(subject: Annotated[str, Argument(metavar="PATH|TOOL")], as_json: Json = False) -> None:
    """Name the rule, the file and the line that decide about a path or a tool.

    \b
    Examples:
      hitch policy explain tests/certs/server.pem
      hitch policy explain run_command
    """
    from hitch_cli.admin.policy.explain import explain_subject
    from hitch_cli.deploy.instance import Instance

    instance = Instance.current()
    found = explain_subject(instance, instance.config(), subject)
    lines = (f"{found.subject}: {found.verdict}", *(f"  {rule}" for rule in found.rules))
    answer(as_json, found.model_dump(mode="json"), *lines)


@policy_app.command()
def allow(
    path: Annotated[str | None, Argument(metavar="[PATH]")] = None,
    everywhere: Annotated[
        bool, Option("--everywhere", help="In every workspace, and with any content.")
    ] = False,
    tracked: Annotated[
        bool, Option("--tracked", help="Take the committed files that are hidden.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Let the model and its commands see a hidden file, or the hidden files in a folder.

    It applies to that workspace only. A tracked file is allowed only while it has the committed
    content. The entries go into your policy file, which is made if you have none. A running hitch
    obeys at once.

    \b
    Examples:
      hitch policy allow tests/certs/server.pem
      hitch policy allow --tracked
    """
    from hitch.policy.patterns import literal_pattern
    from hitch_cli.admin.policy.allow import draft_allowance
    from hitch_cli.admin.policy.summaries import allowance_lines
    from hitch_cli.agents.install import receipts
    from hitch_cli.deploy import startup
    from hitch_cli.deploy.instance import Instance

    if not (path or tracked):
        raise BadParameter("Give a PATH, or --tracked.")
    instance, path = Instance.current(), path or os.getcwd()
    with instance.lock():
        config = instance.config()
        if not (new := draft_allowance(instance, config, path, everywhere, tracked)):
            what = "no tracked file there is" if tracked else "nothing there is"
            answer(as_json, {"changed": False}, f"{path}: {what} hidden, so nothing was changed.")
            return
        running = _running()
        receipts.replace_file(new.file, new.content)
        instance.save(config := config.model_copy(update={"policy": str(new.file)}))
        if running:
            startup.start(running, config)
    fields = {
        "changed": True,
        "file": str(new.file),
        "pattern": literal_pattern(new.allowed[0].path),
        "allowed": [each.path for each in new.allowed],
        "stillHidden": [each.path for each in new.still_hidden],
        "workspace": None if everywhere else new.root,
        "applied": bool(running),
    }
    when = "now" if running else "from the next `hitch up`"
    answer(as_json, fields, *allowance_lines(new, everywhere), f"This is in force {when}.")


def _running() -> "Stack | None":
    from hitch_cli.deploy.stack import Stack

    try:
        stack = Stack.current()
    except HitchError as error:
        if error.code is Code.ENGINE_UNAVAILABLE:
            return None
        raise
    return stack if stack.public_port() is not None else None
