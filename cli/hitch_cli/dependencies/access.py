"""How a build reaches the owner's package indexes. A closed list: no other setting gets in."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hitch.errors import Code, HitchError
from hitch_cli.dependencies.logins import Logins
from hitch_cli.dependencies.npm import Registries
from hitch_cli.images.network import BuildNetwork

CA_FILE = "/tmp/hitch-ca.pem"
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_SETTINGS = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|INSECURE_HOST|HTTP_TIMEOUT)"
    r"|UV_PYTHON_(INSTALL_MIRROR|DOWNLOADS|DOWNLOADS_JSON_URL)"
    r"|(UV_INDEX|POETRY_HTTP_BASIC)_\w+_USERNAME|CARGO_REGISTRIES_\w+_INDEX"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE)"
)
# Not CARGO_REGISTRY_TOKEN or UV_PUBLISH_TOKEN, which publish.
_PASSWORDS = re.compile(r"(UV_INDEX|POETRY_HTTP_BASIC)_\w+_PASSWORD|CARGO_REGISTRIES_\w+_TOKEN")
# uv does not read pip's configuration.
_UV_FOR_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
}


@dataclass(frozen=True, repr=False)
class Access:
    environment: Mapping[str, str]
    netrc: str
    npmrc: str
    ca_bundle: bytes | None
    # What neither the layer nor the terminal may be left with.
    secrets: tuple[str, ...]

    @classmethod
    def of_host(cls, environment: Mapping[str, str] = os.environ) -> Self:
        home = Path(environment.get("HOME") or Path.home())
        network, logins = BuildNetwork.of_host(environment), Logins(home)
        try:
            npm = Registries.of_host(environment, home, logins)
            variables = {
                # Not the small home directory, which is in memory.
                "XDG_CACHE_HOME": "/tmp/cache",
                **{name: logins.left_in(value) for name, value in network.proxies.items()},
                **dict.fromkeys(_CA_VARIABLES if network.ca_bundle else (), CA_FILE),
                **dict(_for_python(network.pip, logins)),
                **dict(_passed_on(environment, logins)),
                "YARNRC": npm.yarnrc(network.proxies),
                "CARGO_SOURCES": "".join(_cargo_sources(environment, home, logins)),
            }
        except ValueError as error:
            # Its own message may quote a password.
            message = "An address or a file in your settings for pip, npm or Cargo is malformed."
            hint = "See `pip config list`, `npm config list` and ~/.cargo/config.toml."
            raise HitchError(Code.BUILD_FAILED, message, hint) from error
        return cls(variables, logins.netrc, npm.npmrc, network.ca_bundle, logins.secrets)

    def masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "****")
        return text


def _for_python(pip: Mapping[str, str], logins: Logins) -> Iterator[tuple[str, str]]:
    for name, given in pip.items():
        value = logins.left_in(given) if name == "proxy" else logins.moved_out(given)
        yield f"PIP_{name.upper().replace('-', '_')}", value
        if name in _UV_FOR_PIP:
            yield _UV_FOR_PIP[name], value
        elif name == "find-links":
            yield "UV_FIND_LINKS", ",".join(value.split())


def _passed_on(environment: Mapping[str, str], logins: Logins) -> Iterator[tuple[str, str]]:
    for name, value in environment.items():
        if _SETTINGS.fullmatch(name):
            yield name, logins.moved_out(value)
        elif _PASSWORDS.fullmatch(name):
            logins.remember(environment.get(f"{name.rpartition('_')[0]}_USERNAME", ""), value)
            yield name, value


def _cargo_sources(environment: Mapping[str, str], home: Path, logins: Logins) -> Iterator[str]:
    """The mirrors and registries of the owner's configuration, and none of its tokens."""
    file = Path(environment.get("CARGO_HOME") or home / ".cargo", "config.toml")
    config = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    for section, keys in (("source", ("replace-with", "registry")), ("registries", ("index",))):
        for name, entry in config.get(section, {}).items():
            yield f"[{section}.{json.dumps(name)}]\n"
            for key in filter(entry.__contains__, keys):
                yield f"{key} = {json.dumps(logins.moved_out(entry[key]))}\n"
