"""Tells a model what a failed command lacked, and how to ask for it."""

import json
import re
from collections.abc import Sequence

from hitch.common import replies
from hitch.common.locations import HAS_ENGINE
from hitch.environments.choices import by_name
from hitch.environments.status import ASK, NO_ENGINE_HINT, DependencyStatus, dependency_status
from hitch.environments.suggestions import find_extras, find_suggestions, list_library_packages
from hitch.launcher.containers.databases import KNOWN_SERVICES
from hitch.reading.commands.suggestion import needs_network
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

HINT_CHARS = 800

_MISSING_MODULE = re.compile(
    r"No module named|Cannot find (module|package)|ERR_MODULE_NOT_FOUND|ENOTCACHED"
    r"|(?i:module not found)"
    r"|Failed to resolve (entry|import)|offline mode|--offline|network was disabled"
    r"|disabled by GOPROXY=off|no required module provides|No matching distribution"
)
# As shells, Make, Meson and CMake say it. A program's own "Error: not found" names no program.
_MISSING_PROGRAM = re.compile(
    r"(?:: (?:line )?\d+|sh|exec|eval): ([\w.+-]{1,40}): not found"
    r"|(?:^|: )([\w.+-]{1,40}): [Cc]ommand not found"
    r"|^g?make(?:\[\d+\])?: ([\w+-]{1,40}): No such file or directory\n.{0,200}Error 127"
    r"|ERROR: Program '([\w.+-]{1,40})' not found"
    r"|Could not find \w{1,60} using the following names: (?:\S{1,40}, ){0,9}([\w.+-]{1,40})$",
    re.M,
)
# As Node and Python say it. They say the same of a missing file.
_NOT_STARTED = re.compile(r"(?:spawn(?:Sync)? |No such file or directory: ')([\w-]{1,40})[ ']")
_ADDS_PACKAGE = re.compile(r"\b(uv|poetry|pip3?|npm|pnpm|yarn|cargo|go) (add|install|i|get)\b")
_MISSING_LIBRARY = re.compile(
    r"fatal error: \S+\.h(pp)?: No such file|cannot find -l"
    r"|not found in the pkg-config search path|cannot open shared object file"
    r"|Could not locate the bindings file|ERROR: Dependency \S{1,80} not found"
    # CMake says the same of an optional package, and goes on.
    r"|CMake Error.{0,300}\n(?: .{0,300}\n){0,3} +Could NOT find \w"
    r"|Could NOT find \w.{0,300}\nCMake Error|Could not find a package configuration file"
)
# What a server says of a missing user or database, and the set-up step that creates it.
_MISSING_DATA = {
    r'(?:FATAL:|error:) +role "([A-Za-z_][\w-]{0,40})" does not exist': "createuser --superuser {}",
    r'(?:FATAL:|error:) +database "([A-Za-z_][\w-]{0,40})" does not exist': "createdb {}",
    r"Unknown database '([A-Za-z_][\w-]{0,40})'": "mysqladmin create {}",
}
_MISSING_BROWSER = re.compile(
    r"Could not find (?:expected browser|Chrom)|No binary for Chrom|ms-playwright/"
)
_MISSING_ENGINE = re.compile(
    r"working container runtime|Cannot connect to the Docker daemon|DockerException"
    r"|docker(?:-compose)?: (?:command )?not found"
)
_NO_NETWORK = re.compile(r"offline|network|ENOTCACHED|GOPROXY|resol(ve|ution)|connect", re.I)
_UNKNOWN_HOST = re.compile(r"getaddrinfo ENOTFOUND|Name or service not known")
_REFUSED = re.compile(r"refused|ECONNREFUSED|Can't connect|Is the server running", re.I)
_REFUSED_WITHOUT_PORT = re.compile(r"(?:ECONNREFUSED|Connection refused)\W{0,9}$", re.M)
_INSTALLS = re.compile(r"(?:^|[\s;&|/])(tox|nox|pre-commit|hatch)(?=\s|$)")

_PROGRAM_HINT = (
    "Commands cannot install. Declare a project's tool in its manifest, or give a system "
    f'program as packages=["its Debian package"]. Then {ASK}.'
)
_BROWSER_HINT = (
    'This environment has no browser. Call request_build(packages=["chromium"]), then give the '
    "runner /usr/bin/chromium and --no-sandbox, as with CHROME_BIN or PUPPETEER_EXECUTABLE_PATH."
)
_ENGINE_HINT = (
    "Commands cannot start containers. Leave those tests out, or point them at a server: "
    "request_build's `services` offers postgres, mysql and redis."
)
_NETWORK_STEP_HINT = (
    "A step of this command needs a network, which commands do not have: npm asked its registry. "
    "Run the other steps without it. `npm test --ignore-scripts` skips pretest and posttest."
)

# The argument of `request_build` that brings each program.
_PROGRAMS = {
    ("services", "postgres"): "psql createdb pg_dump pg_isready pg_ctl postgres",
    ("services", "mysql"): "mysql mariadb mysqladmin mysqldump",
    ("services", "redis"): "redis-cli redis-server",
    ("packages", "gettext"): "msgfmt xgettext autopoint",
    ("packages", "valkey-server"): "valkey-server valkey-cli",
    ("packages", "mariadb-server"): "mysqld_safe mariadbd-safe",
    ("packages", "memcached"): "memcached",
    ("packages", "ruby"): "ruby rake",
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
    hint = (
        (_ENGINE_HINT if _MISSING_ENGINE.search(untrusted_output) else None)
        or _name_program(status, untrusted_output)
        or _name_remedy(status, untrusted_output)
        or status.advice
    )
    if not hint and _has_network_step(argv, untrusted_output):
        hint = _NETWORK_STEP_HINT
    elif not hint and lacks_module:
        hint = _advise_on_module(scan, status, untrusted_output)
    elif not hint and lacks_program:
        hint = _PROGRAM_HINT
    elif not hint and _UNKNOWN_HOST.search(untrusted_output):
        hint = "Commands have no network, so a test that needs the internet fails here."
    elif not hint and _REFUSED_WITHOUT_PORT.search(untrusted_output):
        hint = _advise_on_services(scan, status)
    return hint and replies.head(hint, HINT_CHARS)


def _has_network_step(argv: Sequence[str], untrusted_output: str) -> bool:
    """Returns whether npm wanted its registry. A bare `npx NAME` only lacks that package."""
    is_bare_npx = argv[0] == "npx" and not needs_network(" ".join(argv))
    return "ENOTCACHED" in untrusted_output and not is_bare_npx


def _name_program(status: DependencyStatus, untrusted_output: str) -> str | None:
    """Returns a hint if the output names a missing program, which other errors may follow from."""
    named = ["".join(groups) for groups in _MISSING_PROGRAM.findall(untrusted_output)]
    missing = {*named, *_NOT_STARTED.findall(untrusted_output)}
    for (argument, name), programs in _PROGRAMS.items():
        if found := sorted(missing.intersection(programs.split())):
            return f'This environment has no {found[0]}. Call request_build({argument}=["{name}"]).'
    if not named:
        return None
    # It may be one of the project's dependencies that are not installed yet.
    return f"This environment has no {named[0]}. {status.advice or _PROGRAM_HINT}"


def _name_remedy(status: DependencyStatus, untrusted_output: str) -> str | None:
    """Returns a hint if the output shows what is missing, such as a service or a library."""
    if _REFUSED.search(untrusted_output):
        running = by_name(status.built.choices.services if status.built else ())
        for name, service in KNOWN_SERVICES.items():
            is_named = re.search(rf"\b{service.port}\b|(?i:{name} server)", untrusted_output)
            if is_named and name not in running:
                return f'No {name} server runs here. Call request_build(services=["{name}"]).'
    for pattern, step in _MISSING_DATA.items():
        if (found := re.search(pattern, untrusted_output, re.ASCII)) and status.built:
            steps = json.dumps([*status.built.choices.setup, step.format(found[1])])
            return f"The server lacks {found[1]}. Call request_build(setup={steps})."
    if "unsupported locale setting" in untrusted_output:
        return 'The only locale here is C.UTF-8. Call request_build(packages=["locales-all"]).'
    if _MISSING_BROWSER.search(untrusted_output):
        return _BROWSER_HINT
    if _MISSING_LIBRARY.search(untrusted_output):
        sought = re.findall(
            r'(?:Could NOT find |provided by "|Dependency ")(\w+)', untrusted_output
        )
        if known := list_library_packages(sought):
            return f"A system library is missing. Call request_build(packages={json.dumps(known)})."
        return (
            "A system library may be missing. Give its Debian package, as in "
            'request_build(packages=["libxml2-dev"]).'
        )
    return None


def _advise_on_services(scan: Scan, status: DependencyStatus) -> str | None:
    """Names the project's services that do not run, since the output does not say which it is."""
    found = find_suggestions(scan, status.parts, status.built.choices) if status.built else None
    if not found or not found.services:
        return None
    services = json.dumps(found.services)
    return (
        f"If it wanted one of the project's servers, call request_build with services={services}."
    )


def _advise_on_module(scan: Scan, status: DependencyStatus, untrusted_output: str) -> str:
    modules = re.findall(r"No module named '(\w{1,60})", untrusted_output, re.ASCII)
    if status.built and (extras := find_extras(scan, status.built.parts, modules)):
        step = f"request_build(extras={json.dumps(extras)})"
        return f"The missing module is in an extra that is not installed. Call {step}."
    hint = (
        f"Commands cannot install. If a package is missing, declare it and {ASK}; its `extras` "
        "adds an optional group. That also brings back files that installing generates."
    )
    found = status.built and find_suggestions(scan, status.parts, status.built.choices)
    if found and found.setup and found.setup[-1].endswith(" run build"):
        step = f"request_build(setup={json.dumps(found.setup)})"
        return f"It may have to be built first: run `{found.setup[-1]}`, or call {step}. {hint}"
    if found and found.extras:
        services = f"services={json.dumps(found.services)}, " if found.services else ""
        step = f"request_build({services}extras={json.dumps(found.extras)})"
        return f"If it is a service's client, call {step}. {hint}"
    return hint
