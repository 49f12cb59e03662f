"""The host's part of `hitch machine`: reads the secret and the CA file, and links the networks."""

import getpass
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import load_pem_x509_certificates

from hitch.common.errors import Code, HitchError
from hitch.common.loopback import LOOPBACK_NAMES
from hitch.policy.schema import Toolset
from hitch.toolsets.machines.store import parse_origin
from hitch_cli.deploy import links
from hitch_cli.deploy.links import InstanceLink
from hitch_cli.deploy.stack import Stack

MAX_AUTHORITY_BYTES = 1024 * 1024
_SECRET_BYTES = 1024


@dataclass(frozen=True)
class MachinesClient:
    stack: Stack

    @classmethod
    def current(cls) -> Self:
        stack = Stack.current()
        if Toolset.MACHINES not in (on := stack.admin_client().status().toolsets):
            # `--toolset` replaces the remembered toolsets, so the hint repeats them.
            kept = (each for each in stack.instance.config().toolsets if each in on)
            options = " ".join(f"--toolset {each}" for each in (*kept, Toolset.MACHINES))
            hint = f"Turn it on with `hitch up {options}`."
            raise HitchError(Code.NOT_AVAILABLE, "The machines toolset is off.", hint)
        return cls(stack)

    def fetch_all(self) -> Any:
        return self.stack.admin_client().get("machines")["machines"]

    def link_to(self, url: str) -> InstanceLink | None:
        """Returns the network link that reaches `url`, or None if it needs none.

        In a container, loopback is the container's own, so a local instance needs a link.
        """
        address = urlsplit(parse_origin(url))
        if not (self.stack.has_engine and address.hostname in (*LOOPBACK_NAMES, "::1")):
            return None
        own = self.stack.instance.id
        other = links.instance_at_port(self.stack.api, address.port or 80)
        if other == own:
            hint = "Give the address that `hitch pair` prints for the other instance."
            raise HitchError(Code.INVALID_ARGUMENTS, "That is this hitch's own address.", hint)
        if other is None or address.scheme != "http":
            raise HitchError(
                Code.MACHINE_UNREACHABLE,
                f"No hitch on this engine serves {address.geturl()}, and from its container this "
                "one can reach nothing else on your loopback.",
                "Start the other hitch on this engine, or give its public https address. For one "
                "without an engine, or a forwarded port, use `hitch up --no-docker` here.",
            )
        return InstanceLink(own, other)

    def add(self, link: InstanceLink | None, **asked: object) -> Any:
        own_name = f"hitch {self.stack.instance.id} on {socket.gethostname()}"
        body = asked | {"via": link.via if link else None, "ownName": own_name}
        with self._pruning_links():
            if link:
                link.make(self.stack.api)
            return self.stack.admin_client().call("POST", "machines/add", json.dumps(body), 120)

    def remove(self, name: str) -> Any:
        with self._pruning_links():
            return self.stack.admin_client().post("machines/remove", name=name)

    @contextmanager
    def _pruning_links(self) -> Iterator[None]:
        """Holds the instance's lock, and afterwards removes the links that no machine needs."""
        with self.stack.instance.lock():
            try:
                yield
            finally:
                if self.stack.has_engine:
                    needed = [each["via"] for each in self.fetch_all()]
                    links.keep_only(self.stack.api, self.stack.instance.id, needed)


def read_secret(code: str | None, variable: str | None) -> str:
    """Returns the pairing code or token: from an option, a variable, a prompt or stdin."""
    if code is not None and variable is not None:
        message = "--code and --token-env exclude each other."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Give one.")
    if code is not None:
        if "c2c_" in code:
            message = "A token does not belong on a command line, where others can read it."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Use stdin or --token-env.")
        given = code
    elif variable is not None:
        given = os.environ.get(variable, "")
    elif sys.stdin.isatty():
        given = getpass.getpass("Pairing code, from `hitch pair` on that machine: ")
    else:
        given = sys.stdin.buffer.read(_SECRET_BYTES).decode("utf-8-sig", errors="replace")
    if not given.strip():
        hint = "Give --code, a line on stdin, or to --token-env the name of a variable that is set."
        raise HitchError(Code.INVALID_ARGUMENTS, "No pairing code or token was given.", hint)
    return given.strip()


def read_ca_file(file: Path) -> str:
    """Returns only the certificates in a PEM file, so that a key in it is never sent."""
    with file.open("rb") as opened:
        data = opened.read(MAX_AUTHORITY_BYTES + 1)
    hint = "Give the authority's certificate as PEM text, in ASCII or UTF-8."
    if len(data) > MAX_AUTHORITY_BYTES:
        raise HitchError(Code.TOO_LARGE, f"{file} is over 1 MiB.", hint)
    try:
        certificates = load_pem_x509_certificates(data)
    except ValueError:
        message = f"{file} holds no certificate that can be read."
        raise HitchError(Code.INVALID_ARGUMENTS, message, hint) from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)
