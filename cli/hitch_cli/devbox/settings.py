"""Works out the bridge's `Settings` from the variables in `.env`, with the checks of `hitch up`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path, PurePosixPath
from typing import Self, get_args

from hitch.bridge.oauth.addresses import BridgeAddress, parse_public_address
from hitch.common.errors import Code, HitchError
from hitch.policy import ceiling, parsing
from hitch.policy.schema import Policy
from hitch.policy.settings import CatalogueSize, Host, Registration, Settings, TimeZone, Tunnel
from hitch_cli.deploy import policy_sources, roots
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.deploy.time_zone import find_time_zone

TUNNEL_PROFILE = "tunnel"
# compose.yaml has working copies for this many commands at once.
MAX_RUNNING = 16

MACHINE_ETC = Path("/hitch/etc")
# The same path as on the machine, so that every message names the right file.
TEAM_POLICY_COPY = ceiling.MACHINE_FILE
TIME_ZONE_COPY = TEAM_POLICY_COPY.with_name("time-zone.json")

# Mounted only so that the kernel can say where the checkout is.
COMPOSE_FILE = "/hitch/compose.yaml"
POLICY = "/hitch/policy.yaml"
TOKEN_FILE = "tunnel-token"
# Files in the checkout that are hidden, since a file that is only protected can be read.
_PRIVATE = (TOKEN_FILE, "build-network", ".env")
_USUAL_HOME = re.compile(r"(/root|/home/[^/]+)(?=/|$)")


@dataclass(frozen=True)
class DevboxVariables:
    """The values that Compose passes on from `.env`. Each is `HITCH_` and its name in capitals."""

    instance: str
    workspace: str
    port: str
    hostname: str
    profiles: str
    home: str
    git_name: str
    git_email: str
    engine_socket: str
    tools: str

    @classmethod
    def from_environment(cls) -> Self:
        return cls(*(os.environ[_variable_name(field.name)] for field in fields(cls)))

    def environment(self) -> dict[str, str]:
        return {_variable_name(field): value for field, value in vars(self).items()}

    @property
    def has_tunnel(self) -> bool:
        return TUNNEL_PROFILE in map(str.strip, self.profiles.split(","))

    @property
    def catalogue(self) -> CatalogueSize:
        sizes: tuple[CatalogueSize, ...] = get_args(CatalogueSize)
        if self.tools not in sizes:
            raise _invalid_env("HITCH_TOOLS is not a size", f"Give one of: {', '.join(sizes)}.")
        return self.tools

    @property
    def local(self) -> BridgeAddress:
        if not (self.port.isascii() and self.port.isdigit() and 0 < int(self.port) < 65536):
            raise _invalid_env("HITCH_PORT is not a port", "Give one number, from 1 to 65535.")
        return BridgeAddress(f"http://127.0.0.1:{int(self.port)}")

    @property
    def public(self) -> BridgeAddress | None:
        if not (self.hostname or self.has_tunnel):
            return None
        try:
            return parse_public_address(f"https://{self.hostname.removeprefix('https://')}")
        except HitchError as error:
            hint = "Give the public name, such as hitch.example.com. A tunnel needs one."
            raise _invalid_env("HITCH_HOSTNAME is not a hostname", hint) from error


@dataclass(frozen=True)
class DevicePath:
    """A path from the top of its own file system, which no mount or symlink changes."""

    device: str
    path: PurePosixPath

    @property
    def parent(self) -> "DevicePath":
        return DevicePath(self.device, self.path.parent)

    def holds(self, other: "DevicePath") -> bool:
        return self.device == other.device and other.path.is_relative_to(self.path)


@dataclass(frozen=True)
class MountTable:
    """The kernel's table of mounts, which tells where a host file lies in the workspace.

    Comparing paths would not do: Compose does not say where its file is, and a symlink or a second
    mount gives one folder several paths.
    """

    by_target: dict[PurePosixPath, DevicePath]

    @classmethod
    def of_process(cls) -> Self:
        lines = Path("/proc/self/mountinfo").read_bytes().removesuffix(b"\n").split(b"\n")
        rows = (line.split(b" ")[2:5] for line in lines)
        return cls(
            {
                _decode_path(to): DevicePath(device.decode(), _decode_path(of))
                for device, of, to in rows
            }
        )

    def source(self, target: str) -> DevicePath:
        return self.by_target[PurePosixPath(target)]

    def paths_to(self, place: DevicePath, root: str) -> Iterator[str]:
        """Yields each path in `root` that leads to `place`, or to a part of it."""
        for target, source in self.by_target.items():
            if not target.is_relative_to(root):
                continue
            if source.holds(place):
                yield str(target / place.path.relative_to(source.path))
            elif place.holds(source):
                yield str(target)


def load_settings(variables: DevboxVariables, mounts: MountTable) -> Settings:
    root, found = _workspace_root(variables), load_launcher_settings(variables)
    host = _host_facts(variables, root, mounts)
    roots.check(root, found.policy, host)
    roots.check_excludes_socket(root, variables.engine_socket)
    return found.model_copy(update={"workspaces": (Registration(root=root),), "host": host})


def load_launcher_settings(variables: DevboxVariables) -> Settings:
    """Returns the settings without the workspace, which the launcher cannot see."""
    sources, public = load_sources(), variables.public
    policy = with_running(sources.policy, min(sources.policy.sandbox.running, MAX_RUNNING))
    tunnel = Tunnel(kind="named", hostname=public.host) if public and variables.has_tunnel else None
    public_url = public.issuer if public and not tunnel else None
    policy_sources.check_public_access(sources, tunnel, public_url)
    policy_sources.check_image(sources, policy.sandbox)
    return Settings(
        instance=variables.instance,
        local_url=variables.local.issuer,
        public_url=public_url,
        tunnel=tunnel,
        sandbox_image=policy.sandbox.image or sandbox_image(variables.instance),
        policy=policy,
        catalogue=variables.catalogue,
        host=Host(time_zone=_load_time_zone()),
    )


def with_running(policy: Policy, running: int) -> Policy:
    sandbox = policy.sandbox.model_copy(update={"running": running})
    return policy.model_copy(update={"sandbox": sandbox})


def load_sources() -> PolicySources:
    found = PolicySources.read(POLICY, Path("/nonexistent"), _team_policy_files())
    if found.policy.sandbox.dockerfile or found.policy.sandbox.packages:
        raise HitchError(
            Code.POLICY_INVALID,
            "Compose does not build sandbox.dockerfile or sandbox.packages.",
            "Build the image with `docker build`, and name it as sandbox.image.",
        )
    if found.policy.sandbox.backend != "local":
        message = "This Compose file runs commands only on its own engine, not in a cluster."
        raise HitchError(Code.POLICY_INVALID, message, "Install hitch, and use `hitch up -d`.")
    return found


def copy_team_policy() -> None:
    """Copies the machine's team policy to a volume that the services can only read.

    Compose cannot mount a file that may be missing. So the `check` service, which has no network
    and ends at once, gets the machine's /etc and calls this.
    """
    original = MACHINE_ETC / ceiling.MACHINE_FILE.relative_to("/etc")
    if not os.path.lexists(original.parent):
        TEAM_POLICY_COPY.unlink(missing_ok=True)
        return
    # An empty file is invalid, so if the original cannot be read, no service uses an older copy.
    TEAM_POLICY_COPY.unlink(missing_ok=True)
    TEAM_POLICY_COPY.touch()
    TEAM_POLICY_COPY.write_bytes(parsing.read_policy_file(original))


def copy_time_zone() -> None:
    """Puts the machine's time zone beside the team policy, for the same reason."""
    TIME_ZONE_COPY.unlink(missing_ok=True)
    if zone := find_time_zone(None, MACHINE_ETC):
        TIME_ZONE_COPY.write_text(zone.model_dump_json())


def sandbox_image(instance: str) -> str:
    return f"hitch-sandbox:{instance}"


def _invalid_env(problem: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, f"In .env, {problem}.", hint)


def _variable_name(field: str) -> str:
    return f"HITCH_{field.upper()}"


def _decode_path(field: bytes) -> PurePosixPath:
    """Decodes a path from mountinfo, where white space and backslashes are in octal."""
    plain = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field)
    return PurePosixPath(os.fsdecode(plain))


def _team_policy_files() -> list[Path]:
    return [TEAM_POLICY_COPY] if TEAM_POLICY_COPY.exists() else []


def _workspace_root(variables: DevboxVariables) -> str:
    if not os.path.isabs(variables.workspace):
        raise _invalid_env(
            "HITCH_WORKSPACE is not an absolute path", "Give what `realpath` prints."
        )
    root = roots.resolve(variables.workspace)
    if root == "/home":
        raise _invalid_env("HITCH_WORKSPACE holds every user's home", "Name a folder of projects.")
    return root


def _host_facts(variables: DevboxVariables, root: str, mounts: MountTable) -> Host:
    checkout, policy = mounts.source(COMPOSE_FILE).parent, mounts.source(POLICY)
    private = [DevicePath(checkout.device, checkout.path / name) for name in _PRIVATE]
    identity = {"user.name": variables.git_name, "user.email": variables.git_email}
    return Host(
        home=_home_folder(variables, root),
        private=tuple(path for place in private for path in mounts.paths_to(place, root)),
        # The next `docker compose up` builds and obeys whatever is written there.
        installation=(*mounts.paths_to(checkout, root), *mounts.paths_to(policy, root)),
        git_config={key: value for key, value in identity.items() if value},
        time_zone=_load_time_zone(),
    )


def _load_time_zone() -> TimeZone | None:
    if TIME_ZONE_COPY.exists():
        return TimeZone.model_validate_json(TIME_ZONE_COPY.read_bytes())
    return None


def _home_folder(variables: DevboxVariables, root: str) -> str | None:
    """Returns the owner's home. Compose's own $HOME will not do: under sudo it is root's."""
    if not variables.home:
        usual = _USUAL_HOME.match(root)
        return usual[0] if usual else None
    if not os.path.isabs(variables.home):
        raise _invalid_env("HITCH_HOME is not an absolute path", "Give what `realpath ~` prints.")
    return os.path.normpath(variables.home)
