"""From the environment file to `Settings`, with the refusals of `hitch up`."""

import os
import re
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.settings import Host, Registration, Settings, Tunnel
from hitch_cli import roots
from hitch_cli.devbox import team
from hitch_cli.devbox.mounts import Mounts, Place
from hitch_cli.devbox.variables import Variables, invalid
from hitch_cli.policy import refusals
from hitch_cli.policy.sources import Sources

# Mounted only so that the kernel can say where the checkout is.
LANDMARK = "/hitch/compose.yaml"
POLICY = "/hitch/policy.yaml"
TOKEN_FILE = "tunnel-token"
# In the checkout, where a protected file could still be read.
_PRIVATE = (TOKEN_FILE, "build-network", ".env")
_USUAL_HOME = re.compile(r"(/root|/home/[^/]+)(?=/|$)")


def sandbox_image(instance: str) -> str:
    return f"hitch-sandbox:{instance}"


def settings(variables: Variables, mounts: Mounts) -> Settings:
    root, given, public = _root(variables), sources(), variables.public
    policy = given.policy
    host = _host(variables, root, mounts)
    roots.check(root, policy, host)
    roots.check_apart(root, variables.engine_socket)
    tunnel = Tunnel(kind="named", hostname=public.host) if public and variables.has_tunnel else None
    public_url = public.issuer if public and not tunnel else None
    refusals.check_way_in(given, tunnel, public_url)
    refusals.check_image(given, policy.sandbox)
    return Settings(
        instance=variables.instance,
        local_url=variables.local.issuer,
        public_url=public_url,
        tunnel=tunnel,
        sandbox_image=policy.sandbox.image or sandbox_image(variables.instance),
        workspaces=(Registration(root=root),),
        policy=policy,
        host=host,
    )


def _root(variables: Variables) -> str:
    if not os.path.isabs(variables.workspace):
        raise invalid("HITCH_WORKSPACE is not an absolute path", "Give what `realpath` prints.")
    root = roots.resolved(variables.workspace)
    if root == "/home":
        raise invalid("HITCH_WORKSPACE holds every user's home", "Name a folder of projects.")
    return root


def sources() -> Sources:
    found = Sources.read(POLICY, Path("/nonexistent"), team.files())
    if found.policy.sandbox.dockerfile or found.policy.sandbox.packages:
        raise HitchError(
            Code.POLICY_INVALID,
            "Compose does not build sandbox.dockerfile or sandbox.packages.",
            "Build the image with `docker build`, and name it as sandbox.image.",
        )
    return found


def _host(variables: Variables, root: str, mounts: Mounts) -> Host:
    checkout, policy = mounts.source(LANDMARK).parent, mounts.source(POLICY)
    private = [Place(checkout.device, checkout.path / name) for name in _PRIVATE]
    identity = {"user.name": variables.git_name, "user.email": variables.git_email}
    return Host(
        home=_home(variables, root),
        private=tuple(path for place in private for path in mounts.showing(place, root)),
        # The next `docker compose up` builds and obeys whatever is written there.
        installation=(*mounts.showing(checkout, root), *mounts.showing(policy, root)),
        git_config={key: value for key, value in identity.items() if value},
    )


def _home(variables: Variables, root: str) -> str | None:
    """Not Compose's own $HOME, which is root's under sudo."""
    if not variables.home:
        usual = _USUAL_HOME.match(root)
        return usual[0] if usual else None
    if not os.path.isabs(variables.home):
        raise invalid("HITCH_HOME is not an absolute path", "Give what `realpath ~` prints.")
    return os.path.normpath(variables.home)
