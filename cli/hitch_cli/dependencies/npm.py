"""The owner's npm registries, in the two forms that npm, pnpm and Yarn read."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from hitch_cli.dependencies.logins import Logins, basic, login_of, without_login

_REGISTRY = re.compile(r"(?:@([\w.-]+):)?registry")


@dataclass(frozen=True, repr=False)
class _Registry:
    # Empty for the default registry.
    scope: str
    address: str
    token: str | None
    login: tuple[str, str] | None


@dataclass(frozen=True, repr=False)
class Registries:
    """Only those that the settings name. A token for any other is there to publish with."""

    _all: tuple[_Registry, ...]

    @classmethod
    def of_host(cls, environment: Mapping[str, str], home: Path, logins: Logins) -> Self:
        settings = _settings(environment, home)
        found = [
            _registry(named[1] or "", address, settings)
            for key, address in settings.items()
            if (named := _REGISTRY.fullmatch(key))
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
                login = f"_auth={basic(*each.login)}" if each.login else f"_authToken={each.token}"
                lines.append(
                    f"{_key(each.address)}:{login}\n{_key(each.address)}:always-auth=true\n"
                )
        return "".join(lines)

    def yarnrc(self, proxies: Mapping[str, str]) -> str:
        """JSON is YAML too."""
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


def _settings(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    variables = {name.lower(): value for name, value in environment.items()}
    file = Path(variables.get("npm_config_userconfig") or home / ".npmrc")
    text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
    text = re.sub(r"\$\{(\w+)\}", lambda found: environment.get(found[1], ""), text)
    pairs = (line.partition("=") for line in text.splitlines())
    settings = {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
    if registry := variables.get("npm_config_registry"):
        settings["registry"] = registry
    return settings


def _registry(scope: str, address: str, settings: Mapping[str, str]) -> _Registry:
    bare = without_login(address).rstrip("/") + "/"
    # As npm does, take the login of the longest path that leads to the registry.
    keys = (key.rpartition(":")[0] for key in settings if key.startswith("//"))
    key = max((k for k in keys if _key(bare).startswith(k.rstrip("/") + "/")), key=len, default="")
    login = login_of(address)
    if both := settings.get(f"{key}:_auth"):
        user, _, password = b64decode(both).decode().partition(":")
        login = user, password
    elif coded := settings.get(f"{key}:_password"):
        login = settings.get(f"{key}:username", ""), b64decode(coded).decode()
    token = settings.get(f"{key}:_authToken")
    return _Registry(scope, bare, token, None if token else login)


def _key(address: str) -> str:
    return address.partition(":")[2]
