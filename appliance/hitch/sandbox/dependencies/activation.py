"""The environment in which a command finds what was installed."""

import shlex
from collections.abc import Iterator, Sequence

from hitch.containers.sandbox import VIEW
from hitch.sandbox.dependencies.parts import CACHES, TOOLS, Language, Part, tools_of
from hitch.workspace.survey import join

# Node, unlike Python, does not look by itself where an image's own packages are.
IMAGE_PACKAGES = 'export NODE_PATH="${NODE_PATH:-/usr/local/lib/node_modules}"'

# The same for a build and for a command, so that each finds what the other means.
PLACES = {
    Language.PYTHON: {"UV_PYTHON_INSTALL_DIR": f"{VIEW}/{TOOLS}/python"},
    # With Yarn's own linker, only a program that Yarn starts would find a package.
    Language.NODE: {"YARN_NODE_LINKER": "node-modules", "YARN_ENABLE_TELEMETRY": "0"},
    Language.RUST: {"CARGO_HOME": f"{VIEW}/{TOOLS}/cargo"},
    Language.GO: {"GOMODCACHE": f"{VIEW}/{TOOLS}/go", "GOTOOLCHAIN": "auto"},
}
# Nothing tries to install, and what needs a network says so at once.
_OFFLINE = {
    Language.PYTHON: {"UV_NO_SYNC": "1", "UV_OFFLINE": "1", "PIP_RETRIES": "0"},
    Language.NODE: {
        "npm_config_offline": "true",
        "npm_config_update_notifier": "false",
        "npm_config_manage_package_manager_versions": "false",
        "pnpm_config_verify_deps_before_run": "false",
        "YARN_ENABLE_NETWORK": "0",
    },
    Language.RUST: {"CARGO_NET_OFFLINE": "true"},
    Language.GO: {"GOPROXY": "off", "GOCACHE": f"{VIEW}/{CACHES}/go"},
}


def preamble(parts: Sequence[Part], cwd: str) -> str:
    variables: dict[str, str] = {}
    programs: list[str] = []
    for number, part in _nearest(parts, cwd):
        language, place = part.manager.language, f"{VIEW}/{join(part.folder, '')}".rstrip("/")
        variables |= PLACES[language] | _OFFLINE[language]
        if language is Language.PYTHON:
            # Or uv would insist on a `.python-version` that was not to be had.
            variables |= dict.fromkeys(("VIRTUAL_ENV", "UV_PYTHON"), f"{place}/.venv")
            programs += [f"{place}/.venv/bin", f"{VIEW}/{tools_of(number)}/bin"]
        elif language is Language.NODE:
            programs += [f"{VIEW}/{tools_of(number)}/bin", f"{place}/node_modules/.bin"]
    words = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    path = "".join(shlex.quote(f"{folder}:") for folder in programs)
    return f'{IMAGE_PACKAGES} {" ".join(words)} PATH={path}"$PATH"'


def _nearest(parts: Sequence[Part], cwd: str) -> Iterator[tuple[int, Part]]:
    """For each language, the innermost part around `cwd`; with none around it, the first."""
    for language in Language:
        own = [each for each in enumerate(parts) if each[1].manager.language is language]
        around = [each for each in own if f"{cwd}/".startswith(join(each[1].folder, ""))]
        if own:
            yield max(around, key=lambda each: len(each[1].folder), default=own[0])
