"""From the environment file to `Settings`, with the refusals of `hitch up`."""

import os
import re
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy.load import owner_policy
from hitch.policy.schema import Policy
from hitch.settings import Host, Registration, Settings, Tunnel
from hitch_cli import roots
from hitch_cli.devbox.mounts import Mounts, Place
from hitch_cli.devbox.variables import Variables, invalid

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
    root, policy, public = _root(variables), _policy(), variables.public
    host = _host(variables, root, mounts)
    roots.check(root, policy, host)
    roots.check_apart(root, variables.engine_socket)
    tunnel = Tunnel(kind="named", hostname=public.host) if public and variables.has_tunnel else None
    return Settings(
        instance=variables.instance,
        local_url=variables.local.issuer,
        public_url=public.issuer if public and not tunnel else None,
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


def _policy() -> Policy:
    policy = owner_policy(POLICY, None, home=Path("/nonexistent"))
    if policy.sandbox.dockerfile or policy.sandbox.packages:
        raise HitchError(
            Code.POLICY_INVALID,
            "Compose does not build sandbox.dockerfile or sandbox.packages.",
            "Build the image with `docker build`, and name it as sandbox.image.",
        )
    return policy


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
