"""What the environment file says. Compose reads it, and hands the values over as they are."""

import os
from dataclasses import dataclass, fields
from typing import Self

from hitch.auth.addresses import Address, public_address
from hitch.errors import Code, HitchError

TUNNEL_PROFILE = "tunnel"


@dataclass(frozen=True)
class Variables:
    """Each is `HITCH_` and its name in capitals."""

    instance: str
    workspace: str
    port: str
    hostname: str
    profiles: str
    home: str
    git_name: str
    git_email: str
    engine_socket: str

    @classmethod
    def from_environment(cls) -> Self:
        return cls(*(os.environ[_name(field.name)] for field in fields(cls)))

    def environment(self) -> dict[str, str]:
        return {_name(field): value for field, value in vars(self).items()}

    @property
    def has_tunnel(self) -> bool:
        return TUNNEL_PROFILE in map(str.strip, self.profiles.split(","))

    @property
    def local(self) -> Address:
        if not (self.port.isascii() and self.port.isdigit() and 0 < int(self.port) < 65536):
            raise invalid("HITCH_PORT is not a port", "Give one number, from 1 to 65535.")
        return Address(f"http://127.0.0.1:{int(self.port)}")

    @property
    def public(self) -> Address | None:
        if not (self.hostname or self.has_tunnel):
            return None
        try:
            return public_address(f"https://{self.hostname.removeprefix('https://')}")
        except HitchError as error:
            hint = "Give the public name, such as hitch.example.com. A tunnel needs one."
            raise invalid("HITCH_HOSTNAME is not a hostname", hint) from error


def invalid(problem: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, f"In .env, {problem}.", hint)


def _name(field: str) -> str:
    return f"HITCH_{field.upper()}"
