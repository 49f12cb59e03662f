"""An instance of hitch: a state folder with its configuration, the owner's token and a lock."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import Field

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.values import Value
from hitch.policy.load import BUILTIN
from hitch.policy.schema import IMAGE_NAME, Tier, Toolset
from hitch.policy.settings import CatalogueSize, Registration, Tunnel
from hitch_cli.common import locks
from hitch_cli.common.terminal import note
from hitch_cli.deploy.state_folder import find_state_folder, instance_id

_V = TypeVar("_V", bound=Value)


class InstanceConfig(Value):
    """The options that `hitch up` remembers, stored as config.json."""

    version: Literal[1] = 1
    roots: tuple[str, ...] = ()
    # When each root was added, in epoch milliseconds. By this the bridge tells a folder that was
    # removed and added again from the one that it has shared. Older versions did not record it.
    added_at: dict[str, int] = Field(default_factory=dict)
    # Added roots that the owner has not yet been asked to share with the paired clients.
    new_roots: tuple[str, ...] = ()
    # The name of a built-in policy, or the real path of a file. None is the default policy.
    policy: str | None = None
    mode: Tier | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    # The sandbox image of `--image`, which overrides the policy's.
    image: str | None = Field(default=None, pattern=IMAGE_NAME)
    # Debian's compilers that version 0.1 added to the sandbox's image. Its builds still use them.
    toolchains: tuple[str, ...] = ()
    # Kept while it is not in use, so that `--tunnel` brings the same one back.
    tunnel: Tunnel = Tunnel()
    use_tunnel: bool = True
    # The owner's own proxy, in place of a tunnel.
    public_url: str | None = None
    # Added to the toolsets that the policy turns on.
    toolsets: tuple[Toolset, ...] = ()
    catalogue: CatalogueSize = "standard"
    dispatch: bool = False
    # What HITCH_TEAM_POLICY named at the last start.
    team_policy: str | None = None
    # Where a dispatched agent works, unless the owner's message names another workspace.
    dispatch_root: str | None = None

    @property
    def tunnel_in_use(self) -> Tunnel | None:
        return self.tunnel if self.use_tunnel and not self.public_url else None

    def with_roots(self, *roots: str) -> Self:
        new = {root: time.time_ns() // 10**6 for root in roots if root not in self.roots}
        update = {"roots": (*self.roots, *new), "added_at": self.added_at | new}
        return self.model_copy(update=update | {"new_roots": (*self.new_roots, *new)})

    def without_root(self, root: str) -> Self:
        roots = tuple(each for each in self.roots if each != root)
        added_at = {each: at for each, at in self.added_at.items() if each != root}
        new_roots = tuple(each for each in self.new_roots if each != root)
        update = {"roots": roots, "added_at": added_at, "new_roots": new_roots}
        return self.model_copy(update=update)

    def with_policy(self, policy: str) -> Self:
        """`policy` is a built-in one's name, or a file."""
        file = os.path.realpath(os.path.expanduser(policy))
        if policy not in BUILTIN and not os.path.isfile(file):
            hint = f"Name a YAML file, or one of {', '.join(BUILTIN)}."
            raise HitchError(Code.POLICY_INVALID, f"There is no policy {policy}.", hint)
        # An earlier --mode must not widen the policy that is chosen now.
        return self.model_copy(
            update={"policy": policy if policy in BUILTIN else file, "mode": None}
        )

    def added_at_by_id(self) -> dict[str, int]:
        return {Registration(root=root).id: self.added_at.get(root, 0) for root in self.roots}


@dataclass(frozen=True)
class Instance:
    folder: Path

    @classmethod
    def current(cls) -> Self:
        return cls(find_state_folder())

    @property
    def id(self) -> str:
        return instance_id(self.folder)

    def config(self) -> InstanceConfig:
        # A damaged file is an error: ignoring it would silently restore the default policy.
        hint = "Repair it, or remove it and run `hitch up` with your options again."
        return self.read("config.json", InstanceConfig, hint) or InstanceConfig()

    def save(self, config: InstanceConfig) -> None:
        self.write("config.json", config.model_dump_json(indent=2) + "\n")

    def read(self, name: str, kind: type[_V], hint: str) -> _V | None:
        """Reads a JSON file of the state folder, or returns None.

        `hint` is shown if it is damaged.
        """
        file = self.folder / name
        try:
            return kind.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            message = f"{file} is damaged, or was written by a newer hitch."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error

    def token(self) -> str:
        """Returns the owner's token, or an empty string until `token_sha256` has created one."""
        try:
            return (self.folder / "owner-token").read_text().strip()
        except FileNotFoundError:
            return ""

    def token_sha256(self) -> str:
        """Returns the token's hash, which is all that a container gets.

        Creates the token if there is none, so call it with the lock held.
        """
        if not self.token():
            self.write("owner-token", secrets.token_urlsafe(32))
        return hashlib.sha256(self.token().encode()).hexdigest()

    @contextmanager
    def lock(self, quiet: bool = False, name: str = "lock") -> Iterator[None]:
        """Takes the lock that guards changes to the configuration and the containers."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not quiet and locks.is_held(self.folder / name):
            note("Waiting for another hitch command to finish")
        with locks.hold(self.folder / name):
            yield

    def write(self, name: str, text: str) -> None:
        """Writes a file of the state folder atomically, with mode 0600."""
        write_atomically(self.folder / name, text)
