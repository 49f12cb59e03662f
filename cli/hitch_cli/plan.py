"""From what the owner configured to the `Deployment` that the containers are made from."""

from collections.abc import Iterator
from pathlib import Path

from docker import APIClient

from hitch.containers.services import Deployment
from hitch.policy.schema import Policy, Toolset
from hitch.settings import Host, Registration, Settings
from hitch.workspace.git.discover import registration
from hitch_cli import engine, host, loans, ports, roots
from hitch_cli.images import build, chosen
from hitch_cli.instance import Config, Instance
from hitch_cli.policy import refusals
from hitch_cli.policy.sources import Sources
from hitch_cli.terminal import note

# The engine picks the owner's port at each start, and `Stack.owner` asks it which.
ANY_PORT = 0


def deployment(api: APIClient, instance: Instance, config: Config) -> Deployment:
    """Everything that can be refused is refused before the images, which may take minutes."""
    sources, seat = Sources.of(config), engine.seat(api)
    policy = chosen.settled(sources.policy, config)
    refusals.check_way_in(sources, config.tunnel_in_use, config.public_url)
    refusals.check_image(sources, policy.sandbox)
    refusals.check_runtime(sources, api.info().get("Runtimes") or ())
    facts = host.describe(instance, config)
    facts = facts.model_copy(update={"installation": facts.installation + chosen.protected(policy)})
    facts = loans.added(facts, instance, config, policy, seat.socket)
    workspaces = tuple(_workspaces(config, policy, facts, seat))
    own_recipe = chosen.own_recipe(policy, facts, [each.root for each in workspaces])
    images = build.ensure(api)
    port = config.port or ports.first_choice()
    settings = Settings(
        instance=instance.id,
        local_url=origin(port),
        public_url=config.public_url,
        tunnel=config.tunnel_in_use,
        owner_token_sha256=instance.token_sha256(),
        sandbox_image=chosen.ensure(api, images.sandbox, policy, config.toolchains, own_recipe),
        preview_image=build.preview(api) if Toolset.PREVIEW in policy.toolsets else None,
        workspaces=workspaces,
        added_at=config.added_at_by_id(),
        policy=policy,
        host=facts,
        dispatch=config.dispatch and policy.dispatch.allowed,
    )
    return Deployment(
        settings=settings,
        image=images.appliance,
        user=seat.user,
        engine_socket=seat.socket,
        engine_socket_group=seat.socket_group,
        public_port=port,
        owner_port=ANY_PORT,
        groups=seat.groups,
    )


def origin(port: int | str) -> str:
    return f"http://127.0.0.1:{port}"


def _workspaces(
    config: Config, policy: Policy, facts: Host, seat: engine.Seat
) -> Iterator[Registration]:
    for root in config.roots:
        if roots.is_present(root):
            roots.check(root, policy, facts)
            roots.check_apart(root, seat.socket)
            yield registration(Path(root))
        else:
            note(f"warning: skipping {root}, which is gone. `hitch workspace remove` forgets it.")
