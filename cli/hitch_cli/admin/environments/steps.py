"""Makes the steps of a build: a script from `scripts/`, and the variables that it reads.

The bridge only names the project's parts: the programs that run are chosen here. Each language has
one script. It runs its installer on the stubs, which fills the caches, and later on the source.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from hitch.environments.builds import PreparedBuild
from hitch.environments.local_paths import NODE_ARCHIVES
from hitch.environments.parts import (
    CACHES,
    INSTALL_LOCATIONS,
    TOOLS,
    InstalledToolchain,
    Language,
    PackageManager,
    ProjectPart,
    toolchain_script,
    tools_folder,
)
from hitch.environments.proxy import PORT
from hitch.launcher.containers.builder import (
    DOWNLOADS,
    FETCHED,
)
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.reading.source_folder import table
from hitch_cli.admin.environments import stubs
from hitch_cli.admin.environments.containers import BuildStep
from hitch_cli.admin.environments.indexes import PROXY_URL, IndexAccess
from hitch_cli.admin.environments.network import FETCH_VARIABLES
from hitch_cli.admin.environments.stubs import SCRIPTS, Manifests

PINS = {"UV_PIN": "uv==0.13.15", "POETRY_PIN": "poetry==2.5.3"}
# The managers that can leave out newer releases, and their lock files.
_DATED_MANAGERS = {
    PackageManager.PIP: (),
    PackageManager.UV: ("uv.lock",),
    PackageManager.NPM: ("package-lock.json", "npm-shrinkwrap.json"),
}


def takes_date(part: ProjectPart, manifests: Manifests) -> bool:
    """Returns whether a part has no lock file or date of its own, and can be given a date."""
    if (locks := _DATED_MANAGERS.get(part.manager)) is None:
        return False
    place = posixpath.join(part.folder, "")
    settings = "".join(manifests.text(place + name) for name in ("pyproject.toml", "uv.toml"))
    is_locked = any(place + name in manifests.files for name in locks)
    return not is_locked and "exclude-newer" not in settings


@dataclass(frozen=True)
class FetchAttempt:
    as_of: date | None = None
    # Extras and groups.
    left_out: tuple[str, ...] = ()


@dataclass
class StepMaker:
    prepared: PreparedBuild
    manifests: Manifests
    # The harmless lines of each part's .npmrc, by its folder.
    npm_settings: Mapping[str, Sequence[str]]
    access: IndexAccess
    # Those installed so far. The build adds to the list.
    toolchains: Sequence[InstalledToolchain]
    # The build is offline, so it has to ask for just what the fetch got.
    attempts: dict[ProjectPart, FetchAttempt] = field(default_factory=dict)

    def script(self, script: str, *arguments: str, start: str = ":") -> BuildStep:
        text = "".join((SCRIPTS / f"{each}.sh").read_text() for each in ("common", script))
        variables = {"TOOLS": f"{WORK_DIR}/{TOOLS}", "FETCHED": FETCHED, "DOWNLOADS": DOWNLOADS}
        return BuildStep(("/bin/sh", "-c", f"{start}\n{text}", script, *arguments), variables)

    def for_part(self, part: ProjectPart, phase: str, **more: str) -> BuildStep:
        start = toolchain_script(self.toolchains, part.folder)
        step = self.script(part.manager.language, part.manager, *part.requirements, start=start)
        is_offline = phase in ("inspect", "build")
        variables = {
            **step.variables,
            **self._shared_variables,
            **({} if is_offline else FETCH_VARIABLES | {"GIT_ALLOW_PROTOCOL": "https:http"}),
            **dict(self._list_part_variables(part)),
            **more,
            "PHASE": phase,
        }
        return replace(step, variables=variables, part=part)

    @cached_property
    def _shared_variables(self) -> dict[str, str]:
        languages = {part.manager.language for part in self.prepared.parts}
        has_archives = any(path.endswith(NODE_ARCHIVES) for path in self.manifests.files)
        return {
            **PINS,
            **self.access.variables,
            **{k: v for language in languages for k, v in INSTALL_LOCATIONS[language].items()},
            # Not the small home directory, which is in memory.
            "XDG_CACHE_HOME": "/tmp/cache",
            "CACHES": f"{WORK_DIR}/{CACHES}",
            "PROXY_PORT": str(PORT),
            "HAS_ARCHIVES": "yes" if has_archives else "",
        }

    def _list_part_variables(self, part: ProjectPart) -> Iterator[tuple[str, str]]:
        def has(*names: str) -> str:
            return "".join(
                "yes" for n in names if posixpath.join(part.folder, n) in self.manifests.files
            )

        yield "TOOLS", f"{WORK_DIR}/{tools_folder(self.prepared.parts.index(part))}"
        yield "FETCHED", f"{FETCHED}/{part.folder}"
        yield "RELEASE", part.release
        attempt = self.attempts.get(part, FetchAttempt())
        yield "AS_OF", f"{attempt.as_of}T00:00:00Z" if attempt.as_of else ""
        match part.manager.language:
            case Language.PYTHON:
                yield "IS_PACKAGE", "yes" if part.is_package else ""
                yield "TEST_REQUIREMENTS", "\n".join(part.test_requirements)
                yield "EXTRAS", ",".join(n for n in part.extras if n not in attempt.left_out)
                yield "SELECTION", " ".join(_list_selection(part, attempt.left_out))
                others = (f"{WORK_DIR}/{f}\n" for f in part.local_packages if f != part.folder)
                yield "LOCAL_PACKAGES", "".join(others)
            case Language.NODE:
                registries = self.access.npm_registries
                own = (f"{f'@{s}:' if s else ''}registry={url}" for s, url in registries.items())
                yield "NPMRC", "\n".join([*own, *self.npm_settings.get(part.folder, ())])
                yield "YARNRC", json.dumps(_describe_yarn_registries(registries))
                yield "HAS_PNPMFILE", has(".pnpmfile.cjs")
            case Language.RUST:
                config = self.manifests.parse(posixpath.join(part.folder, ".cargo/config.toml"))
                sources = table(config, "source").values()
                yield "IS_VENDORED", "yes" if any("directory" in table(s) for s in sources) else ""
                for name, entry in table(config, "registries").items():
                    key = re.sub(r"\W", "_", name.upper())
                    yield f"CARGO_REGISTRIES_{key}_INDEX", str(table(entry).get("index"))
            case Language.GO:
                yield "IS_VENDORED", has("vendor/modules.txt")
            case Language.JAVA:
                yield "COORDINATES", " ".join(stubs.list_gradle_coordinates(self.manifests))


def _list_selection(part: ProjectPart, left_out: Sequence[str]) -> Iterator[str]:
    options = ("with", "extras") if part.manager is PackageManager.POETRY else ("group", "extra")
    extras = () if part.manager is PackageManager.PIP else part.extras
    for option, names in zip(options, (part.groups, extras), strict=True):
        yield from (f"--{option}={name}" for name in names if name not in left_out)


def _describe_yarn_registries(registries: Mapping[str, str]) -> dict[str, Any]:
    """Returns the settings of modern Yarn, which reads neither .npmrc nor the proxy's variables."""
    plain = [urlsplit(url).hostname for url in registries.values() if url.startswith("http:")]
    servers = {scope: {"npmRegistryServer": url.rstrip("/")} for scope, url in registries.items()}
    proxies = dict.fromkeys(("httpProxy", "httpsProxy"), PROXY_URL)
    return {"unsafeHttpWhitelist": plain, **servers.pop("", {}), "npmScopes": servers, **proxies}
