from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def compose(as_json: Json = False) -> None:
    """Print a Compose file for the present configuration.

    It describes the very containers that `hitch up` starts.

    \b
    Example:
      hitch compose > hitch.yaml && docker compose -f hitch.yaml up -d
    """
    from hitch.containers.services import bridge_spec, launcher_spec
    from hitch_cli import compose_file, plan
    from hitch_cli.stack import Stack

    stack = Stack.current()
    with stack.instance.lock():
        deployment = plan.deployment(stack.api, stack.instance, stack.instance.config())
    text = compose_file.render([bridge_spec(deployment), launcher_spec(deployment)])
    answer(as_json, {"compose": text}, *text.splitlines())
