"""Collects the settings and logins that let a build reach the owner's package indexes.

Only the settings listed here get into a build.
"""

import json
import netrc
import os
import re
import tomllib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from hitch.common.errors import Code, HitchError
from hitch_cli.deploy.build_network import BuildNetwork

# A shorter secret could occur in a file by chance, so it is searched for with its user name.
MIN_SECRET_CHARS = 12

_ADDRESS = re.compile(r"https?://[^\s,|]+")

_NPM_REGISTRY_KEY = re.compile(r"(?:@([\w.-]+):)?registry")

CA_FILE = "/tmp/hitch-ca.pem"
_CA_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_SETTING_VARIABLES = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|INSECURE_HOST|HTTP_TIMEOUT)"
    r"|UV_PYTHON_(INSTALL_MIRROR|DOWNLOADS|DOWNLOADS_JSON_URL)"
    r"|(UV_INDEX|POETRY_HTTP_BASIC)_\w+_USERNAME|CARGO_REGISTRIES_\w+_INDEX"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE)"
)
# Not CARGO_REGISTRY_TOKEN or UV_PUBLISH_TOKEN, which publish.
_PASSWORD_VARIABLES = re.compile(
    r"(UV_INDEX|POETRY_HTTP_BASIC)_\w+_PASSWORD|CARGO_REGISTRIES_\w+_TOKEN"
)
# uv does not read pip's configuration.
_UV_FOR_PIP = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
}


class IndexLogins:
    """Logins for package indexes. They are moved out of URLs, since installers write URLs down."""

    def __init__(self, home: Path) -> None:
        self._by_host: dict[str, tuple[str, str]] = {}
        self._secrets: set[str] = set()
        self._known: dict[str, tuple[str, str, str]] = {}
        with suppress(OSError, netrc.NetrcParseError, UnicodeError):
            self._known = netrc.netrc(home / ".netrc").hosts

    @property
    def netrc(self) -> str:
        """A .netrc for the indexes alone. The owner's own file has logins for much else."""
        return "".join(
            f"machine {host} login {_netrc_quote(user)} password {_netrc_quote(password)}\n"
            for host, (user, password) in self._by_host.items()
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        """Each secret in every spelling that a program may have written down, longest first."""
        usable = (s for s in self._secrets if s.isprintable() and len(s) >= MIN_SECRET_CHARS // 2)
        return tuple(sorted(usable, key=len, reverse=True))

    def move_out(self, text: str) -> str:
        """Returns `text` with the login of each URL in it moved to `netrc`."""
        return _ADDRESS.sub(lambda found: self._strip_login(found[0]), text)

    def leave_in(self, address: str) -> str:
        """Notes the URL's login as a secret, but leaves it in for a program that needs it there."""
        if login := _login_of(address):
            self.remember(*login)
        return address

    def remember(self, user: str, password: str) -> None:
        self._secrets.update(_spellings(user, password))

    def remember_token(self, token: str) -> None:
        if len(token) >= MIN_SECRET_CHARS:
            self._secrets.add(token)

    def _strip_login(self, address: str) -> str:
        host, login = urlsplit(address).hostname or "", _login_of(address)
        if not login and host in self._known:
            login = self._known[host][0], self._known[host][2]
        if login:
            self._by_host[host] = login
            self.remember(*login)
        return _without_login(address)


@dataclass(frozen=True, repr=False)
class _NpmRegistry:
    # Empty for the default registry.
    scope: str
    address: str
    token: str | None
    login: tuple[str, str] | None


@dataclass(frozen=True, repr=False)
class NpmRegistries:
    """The npm registries that the owner's settings name, for npm, pnpm and Yarn.

    A token for any other registry is meant for publishing, and is left out.
    """

    _all: tuple[_NpmRegistry, ...]

    @classmethod
    def of_host(cls, environment: Mapping[str, str], home: Path, logins: IndexLogins) -> Self:
        settings = _npm_settings(environment, home)
        found = [
            _npm_registry(named[1] or "", address, settings)
            for key, address in settings.items()
            if (named := _NPM_REGISTRY_KEY.fullmatch(key))
        ]
        for registry in found:
            logins.remember_token(registry.token or "")
            if registry.login:
                logins.remember(*registry.login)
        return cls(tuple(found))

    @property
    def npmrc(self) -> str:
        lines = []
        for each in self._all:
            lines.append(f"{f'@{each.scope}:' if each.scope else ''}registry={each.address}\n")
            if each.token or each.login:
                login = (
                    f"_auth={_basic_auth(*each.login)}"
                    if each.login
                    else f"_authToken={each.token}"
                )
                key = _npmrc_key(each.address)
                lines.append(f"{key}:{login}\n{key}:always-auth=true\n")
        return "".join(lines)

    def yarnrc(self, proxies: Mapping[str, str]) -> str:
        """Returns a .yarnrc.yml. It is written as JSON, which is valid YAML."""
        plain = (urlsplit(each.address) for each in self._all if each.address.startswith("http:"))
        config: dict[str, Any] = {"unsafeHttpWhitelist": [each.hostname for each in plain]}
        for key, name in (("httpProxy", "http_proxy"), ("httpsProxy", "https_proxy")):
            config |= {key: proxies[name]} if name in proxies else {}
        for each in self._all:
            entry: dict[str, Any] = {"npmRegistryServer": each.address.rstrip("/")}
            if each.login:
                entry |= {"npmAuthIdent": ":".join(each.login), "npmAlwaysAuth": True}
            elif each.token:
                entry |= {"npmAuthToken": each.token, "npmAlwaysAuth": True}
            if each.scope:
                config.setdefault("npmScopes", {})[each.scope] = entry
            else:
                config |= entry
        return json.dumps(config)


@dataclass(frozen=True, repr=False)
class IndexAccess:
    """The variables and files that a build gets, and the secrets in them."""

    environment: Mapping[str, str]
    netrc: str
    npmrc: str
    ca_bundle: bytes | None
    # These must appear neither in the installed files nor on the terminal.
    secrets: tuple[str, ...]

    @classmethod
    def of_host(cls, environment: Mapping[str, str] = os.environ) -> Self:
        home = Path(environment.get("HOME") or Path.home())
        network, logins = BuildNetwork.of_host(environment), IndexLogins(home)
        try:
            npm = NpmRegistries.of_host(environment, home, logins)
            variables = {
                # Not the small home directory, which is in memory.
                "XDG_CACHE_HOME": "/tmp/cache",
                **{name: logins.leave_in(value) for name, value in network.proxies.items()},
                **dict.fromkeys(_CA_VARIABLES if network.ca_bundle else (), CA_FILE),
                **dict(_python_variables(network.pip, logins)),
                **dict(_inherited_variables(environment, logins)),
                "YARNRC": npm.yarnrc(network.proxies),
                "CARGO_SOURCES": "".join(_cargo_sources(environment, home, logins)),
            }
        except ValueError as error:
            # Its own message may quote a password.
            message = "An address or a file in your settings for pip, npm or Cargo is malformed."
            hint = "See `pip config list`, `npm config list` and ~/.cargo/config.toml."
            raise HitchError(Code.BUILD_FAILED, message, hint) from error
        return cls(variables, logins.netrc, npm.npmrc, network.ca_bundle, logins.secrets)

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "****")
        return text


def _python_variables(pip: Mapping[str, str], logins: IndexLogins) -> Iterator[tuple[str, str]]:
    for name, given in pip.items():
        value = logins.leave_in(given) if name == "proxy" else logins.move_out(given)
        yield f"PIP_{name.upper().replace('-', '_')}", value
        if name in _UV_FOR_PIP:
            yield _UV_FOR_PIP[name], value
        elif name == "find-links":
            yield "UV_FIND_LINKS", ",".join(value.split())


def _inherited_variables(
    environment: Mapping[str, str], logins: IndexLogins
) -> Iterator[tuple[str, str]]:
    for name, value in environment.items():
        if _SETTING_VARIABLES.fullmatch(name):
            yield name, logins.move_out(value)
        elif _PASSWORD_VARIABLES.fullmatch(name):
            logins.remember(environment.get(f"{name.rpartition('_')[0]}_USERNAME", ""), value)
            yield name, value


def _cargo_sources(
    environment: Mapping[str, str], home: Path, logins: IndexLogins
) -> Iterator[str]:
    """Yields the mirrors and registries of the owner's Cargo configuration, but no token."""
    file = Path(environment.get("CARGO_HOME") or home / ".cargo", "config.toml")
    config = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    for section, keys in (("source", ("replace-with", "registry")), ("registries", ("index",))):
        for name, entry in config.get(section, {}).items():
            yield f"[{section}.{json.dumps(name)}]\n"
            for key in filter(entry.__contains__, keys):
                yield f"{key} = {json.dumps(logins.move_out(entry[key]))}\n"


def _login_of(address: str) -> tuple[str, str] | None:
    parts = urlsplit(address)
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def _without_login(address: str) -> str:
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _basic_auth(user: str, password: str) -> str:
    return b64encode(f"{user}:{password}".encode()).decode()


def _spellings(user: str, password: str) -> Iterator[str]:
    yield _basic_auth(user, password)
    # With no password, the name is the token.
    secret = password or user
    for spelling in (secret, quote(secret, safe="")):
        yield spelling if len(secret) >= MIN_SECRET_CHARS else f"{quote(user, safe='')}:{spelling}@"


def _netrc_quote(word: str) -> str:
    """Quotes a word only if it has to, since not every .netrc parser knows quotes."""
    if re.fullmatch(r'[^\s"\\#]+', word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _npm_settings(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    variables = {name.lower(): value for name, value in environment.items()}
    file = Path(variables.get("npm_config_userconfig") or home / ".npmrc")
    text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
    text = re.sub(r"\$\{(\w+)\}", lambda found: environment.get(found[1], ""), text)
    pairs = (line.partition("=") for line in text.splitlines())
    settings = {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
    if registry := variables.get("npm_config_registry"):
        settings["registry"] = registry
    return settings


def _npm_registry(scope: str, address: str, settings: Mapping[str, str]) -> _NpmRegistry:
    plain_address = _without_login(address).rstrip("/") + "/"
    # As npm does, take the login of the longest path that leads to the registry.
    keys = (key.rpartition(":")[0] for key in settings if key.startswith("//"))
    key = max(
        (k for k in keys if _npmrc_key(plain_address).startswith(k.rstrip("/") + "/")),
        key=len,
        default="",
    )
    login = _login_of(address)
    if both := settings.get(f"{key}:_auth"):
        user, _, password = b64decode(both).decode().partition(":")
        login = user, password
    elif encoded := settings.get(f"{key}:_password"):
        login = settings.get(f"{key}:username", ""), b64decode(encoded).decode()
    token = settings.get(f"{key}:_authToken")
    return _NpmRegistry(scope, plain_address, token, None if token else login)


def _npmrc_key(address: str) -> str:
    return address.partition(":")[2]
