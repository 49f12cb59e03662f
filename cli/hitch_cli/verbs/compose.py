from hitch_cli.terminal import answer
from hitch_cli.verbs import Json


def compose(as_json: Json = False) -> None:
    """Print a Compose file for the present configuration.

    It describes the very containers that `hitch up` starts, with the tunnel, and holds no secret.

    \b
    Example:
      hitch compose > hitch.yaml && docker compose -f hitch.yaml up -d
    """
    from hitch.containers.services import bridge_spec, launcher_spec
    from hitch.containers.tunnel import tunnel_spec
    from hitch_cli import compose_file, plan
    from hitch_cli.stack import Stack
    from hitch_cli.tunnels import program

    # A Compose file is for an engine, whatever this instance last ran as.
    stack = Stack.current(no_docker=False)
    with stack.instance.lock():
        deployment = plan.deployment(stack.api, stack.instance, stack.instance.config())
    specs, settings = [bridge_spec(deployment), launcher_spec(deployment)], deployment.settings
    if settings.tunnel:
        specs.append(tunnel_spec(settings, deployment.user, program.image(settings.tunnel)))
    text = compose_file.render(specs)
    answer(as_json, {"compose": text}, *text.splitlines())
