"""The host's proxy, package index and CA bundle, which a build needs to reach the network."""

import configparser
import os
import ssl
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hitch.common.errors import Code, HitchError

_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_OPTIONS = ("trusted-host", "proxy", "timeout", "default-timeout", "retries", "no-index")
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


@dataclass(frozen=True, repr=False)
class BuildNetwork:
    # Build arguments under the names that the engine keeps out of an image's history.
    proxies: Mapping[str, str]
    # pip's options, by their names in pip.conf.
    pip: Mapping[str, str]
    ca_bundle: bytes | None
    # On the host's network, a proxy on loopback, a VPN's routes and the resolver all work.
    mode: str = "host"

    @classmethod
    def of_host(cls, environment: Mapping[str, str] = os.environ) -> Self:
        pip = _pip_configuration(environment)
        return cls(_proxies(environment), _portable(pip), _ca_bundle(pip, environment))

    @property
    def has_credentials(self) -> bool:
        return any("@" in value for value in self.pip.values())

    def files(self) -> dict[str, bytes]:
        """Returns pip.conf and the CA bundle.

        They may hold an index's password, so they go only into a build stage that is discarded.
        """
        lines = ["[global]", *(f"{name} = {value}" for name, value in sorted(self.pip.items()))]
        files = {"pip.conf": "\n".join([*lines, ""]).encode()}
        return files | ({"ca.pem": self.ca_bundle} if self.ca_bundle else {})


def _proxies(environment: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    # Both spellings, since apt reads only the lower-case one.
    for name in _PROXIES:
        if value := environment.get(name) or environment.get(name.upper()):
            found |= {name: value, name.upper(): value}
    return found


def _pip_configuration(environment: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser()
    try:
        parser.read(_pip_files(environment))
    except (configparser.Error, UnicodeError) as error:
        # The parser's own message quotes the line, which may hold a password.
        raise HitchError(
            Code.BUILD_FAILED, "pip's configuration cannot be read.", "See `pip config debug`."
        ) from error
    pairs = [pair for s in ("global", "install") if s in parser for pair in parser.items(s)]
    pairs += [(k[4:], v) for k, v in environment.items() if k.startswith("PIP_") and v]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _pip_files(environment: Mapping[str, str]) -> Iterator[Path]:
    """Yields pip's configuration files in pip's order: a later one overrides an earlier one."""
    named = environment.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    for folder in environment.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep):
        yield Path(folder, "pip/pip.conf")
    yield Path("/etc/pip.conf")
    yield Path("/Library/Application Support/pip/pip.conf")
    if not (named and os.path.exists(named)):
        home = Path(environment.get("HOME") or Path.home())
        yield home / ".pip/pip.conf"
        yield Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf")
        yield home / "Library/Application Support/pip/pip.conf"
    yield Path(sys.prefix, "pip.conf")
    if named:
        yield Path(named)


def _portable(pip: Mapping[str, str]) -> dict[str, str]:
    """Returns the options that work in a build, which cannot see the host's folders."""
    kept = {name: pip.get(name, "").split() for name in _OPTIONS}
    for name in _LOCATIONS:
        kept[name] = [u for u in pip.get(name, "").split() if u.startswith(("http:", "https:"))]
    if not kept["find-links"]:
        del kept["no-index"]
    return {name: " ".join(words) for name, words in kept.items() if words}


def _ca_bundle(pip: Mapping[str, str], environment: Mapping[str, str]) -> bytes | None:
    named = (pip.get("cert"), *map(environment.get, _CA_VARIABLES))
    for file in filter(None, (*named, ssl.get_default_verify_paths().cafile)):
        if (path := Path(file).expanduser()).is_file():
            return path.read_bytes()
    return None
