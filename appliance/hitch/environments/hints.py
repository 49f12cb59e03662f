"""Tells a model what a failed command lacked, and how to ask for it."""

import json
import re
from collections.abc import Sequence

from hitch.common import replies
from hitch.common.locations import HAS_ENGINE
from hitch.environments.choices import by_name
from hitch.environments.status import ASK, NO_ENGINE_HINT, DependencyStatus, dependency_status
from hitch.environments.suggestions import find_suggestions
from hitch.launcher.containers.databases import KNOWN_SERVICES
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

HINT_CHARS = 800

_MISSING_MODULE = re.compile(
    r"No module named|Cannot find (module|package)|ERR_MODULE_NOT_FOUND|ENOTCACHED"
    r"|Failed to resolve (entry|import)|offline mode|--offline|network was disabled"
    r"|disabled by GOPROXY=off|no required module provides|No matching distribution"
)
_MISSING_PROGRAM = re.compile(r"(?:^|: )([\w.+-]{1,40}): (?:command )?not found", re.M)
# As Node and Python say it. They say the same of a missing file.
_NOT_STARTED = re.compile(r"(?:spawn(?:Sync)? |No such file or directory: ')([\w-]{1,40})[ ']")
_ADDS_PACKAGE = re.compile(r"\b(uv|poetry|pip3?|npm|pnpm|yarn|cargo|go) (add|install|i|get)\b")
_MISSING_LIBRARY = re.compile(
    r"fatal error: \S+\.h(pp)?: No such file|cannot find -l|Could NOT find \w"
    r"|not found in the pkg-config search path|cannot open shared object file"
    r"|Could not locate the bindings file"
)
_NO_NETWORK = re.compile(r"offline|network|ENOTCACHED|GOPROXY|resol(ve|ution)|connect", re.I)
_REFUSED = re.compile(r"refused|ECONNREFUSED|Can't connect|Is the server running", re.I)
_INSTALLS = re.compile(r"(?:^|[\s;&|/])(tox|nox|pre-commit|hatch)(?=\s|$)")

# The argument of `request_build` that brings each program.
_PROGRAMS = {
    ("services", "postgres"): "psql createdb pg_dump pg_isready pg_ctl postgres",
    ("services", "mysql"): "mysql mariadb mysqladmin mysqldump",
    ("services", "redis"): "redis-cli redis-server",
    ("toolchains", "go"): "go gofmt",
    ("toolchains", "rust"): "cargo rustc",
    ("toolchains", "java"): "java javac",
    ("toolchains", "maven"): "mvn",
    ("toolchains", "gradle"): "gradle",
}


def failure_hint(
    workspace: Workspace,
    scan: Scan,
    argv: Sequence[str],
    lacks_program: bool,
    untrusted_output: str,
) -> str | None:
    """Returns a hint for a failed command, given the part of its output that the model sees."""
    status = dependency_status(workspace, scan)
    lacks_module = bool(_MISSING_MODULE.search(untrusted_output))
    if not HAS_ENGINE:
        return status.advice or (NO_ENGINE_HINT if lacks_program or lacks_module else None)
    is_offline = _NO_NETWORK.search(untrusted_output)
    if (runner := _INSTALLS.search(" ".join(argv))) and (
        is_offline or lacks_module or lacks_program
    ):
        return (
            f"{runner[1]} installs packages of its own, which needs a network. Run its tools "
            "directly, as in `python -m pytest`: workspace_info lists the commands."
        )
    if _ADDS_PACKAGE.search(" ".join(argv)) and is_offline:
        return f"Commands cannot install. Add the package to the manifest, then {ASK}."
    hint = _name_remedy(status, untrusted_output) or status.advice
    if not hint and lacks_module:
        hint = _advise_on_module(scan, status)
    elif not hint and (lacks_program or _MISSING_PROGRAM.search(untrusted_output)):
        hint = (
            "Commands cannot install. Declare a project's tool in its manifest, or give a system "
            f'program as packages=["its Debian package"]. Then {ASK}.'
        )
    return hint and replies.head(hint, HINT_CHARS)


def _name_remedy(status: DependencyStatus, untrusted_output: str) -> str | None:
    """Returns a hint if the output shows that a service, a toolchain or a library is missing."""
    missing = {
        n for each in (_MISSING_PROGRAM, _NOT_STARTED) for n in each.findall(untrusted_output)
    }
    for (argument, name), programs in _PROGRAMS.items():
        if found := sorted(missing.intersection(programs.split())):
            return f'This environment has no {found[0]}. Call request_build({argument}=["{name}"]).'
    if _REFUSED.search(untrusted_output):
        running = by_name(status.built.choices.services if status.built else ())
        for name, service in KNOWN_SERVICES.items():
            is_named = re.search(rf"\b{service.port}\b|(?i:{name} server)", untrusted_output)
            if is_named and name not in running:
                return f'No {name} server runs here. Call request_build(services=["{name}"]).'
    if _MISSING_LIBRARY.search(untrusted_output):
        return (
            "A system library may be missing. Give its Debian package, as in "
            'request_build(packages=["libssl-dev"]).'
        )
    return None


def _advise_on_module(scan: Scan, status: DependencyStatus) -> str:
    hint = (
        f"Commands cannot install. If a package is missing, declare it and {ASK}; its `extras` "
        "adds an optional group. That also brings back files that installing generates."
    )
    found = status.built and find_suggestions(scan, status.parts, status.built.choices)
    if found and found.setup and found.setup[-1].endswith(" run build"):
        step = f"request_build(setup={json.dumps(found.setup)})"
        return f"It may have to be built first: run `{found.setup[-1]}`, or call {step}. {hint}"
    return hint
