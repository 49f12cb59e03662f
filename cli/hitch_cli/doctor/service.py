"""The checks of a running hitch."""

import json
import shlex
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException

from hitch.containers.services import resource_name
from hitch.policy.schema import Policy
from hitch.sandbox.dependencies.standing import State
from hitch.workspace.fingerprint import fingerprint
from hitch_cli.dependencies import offer
from hitch_cli.doctor.findings import Finding, Repair
from hitch_cli.owner import Isolation, Status
from hitch_cli.stack import SERVICES, Stack
from hitch_cli.tunnels import lifecycle
from hitch_cli.tunnels.standing import standing

_UP = ("Run `hitch up`.",)
_RESTART = ("See `hitch logs`, then run `hitch restart`.",)


def services(stack: Stack) -> Finding:
    running = {each.role for each in stack.services() if each.is_running}
    if not running:
        # The owner may have meant it, and starting would let clients in again.
        return Finding("services", "hitch is not running.", _UP)
    if down := [role for role in SERVICES if role not in running]:
        repair = Repair(f"started the {down[0]}", partial(_start, stack))
        detail = f"The {down[0]} is not running, so the other checks are left out."
        return Finding("services", detail, ("Run `hitch doctor`, or `hitch up`.",), repair)
    return Finding("services", "the bridge and the launcher are running")


def policy(stack: Stack, on_disk: Policy) -> Finding:
    in_force = Policy.model_validate(stack.owner().call("GET", "policy"))
    if not stack.has_engine:
        view = {"view": in_force.sandbox.view}
        on_disk = on_disk.model_copy(update={"sandbox": on_disk.sandbox.model_copy(update=view)})
    if in_force != on_disk:
        return Finding("policy", "The policy has changed since hitch started.", _UP)
    return Finding("policy", f"valid and in force, in {in_force.mode} mode")


def workspaces(stack: Stack, status: Status, registered: tuple[str, ...]) -> Iterator[Finding]:
    served = {each.root_path: each for each in status.workspaces}
    for root in registered:
        if (workspace := served.get(root)) is None:
            yield Finding("workspaces", f"{root} is not being served.", _UP)
        elif workspace.problem:
            fix = ("Put that right, then run `hitch up`.",)
            yield Finding("workspaces", f"{root}: {workspace.problem}", fix)
        elif workspace.fingerprint != fingerprint(root) and _still_differs(stack, root):
            yield Finding("workspaces", f"The bridge sees another folder at {root}.", _UP)


def oauth(stack: Stack, status: Status) -> Finding:
    port = stack.public_port() or 0
    origin = f"http://127.0.0.1:{port}"
    try:
        refused, _ = _ask(port, "POST", "/mcp")
        _, resource = _ask(port, "GET", "/.well-known/oauth-protected-resource/mcp")
        _, server = _ask(port, "GET", "/.well-known/oauth-authorization-server")
        seen = (refused, json.loads(resource)["resource"], json.loads(server)["issuer"])
    except (OSError, HTTPException, ValueError, KeyError):
        return Finding("oauth", f"{origin} does not answer as the bridge does.", _RESTART)
    if seen != (401, f"{origin}/mcp", origin):
        return Finding("oauth", f"The challenge or the metadata is wrong: {seen}.", _RESTART)
    return Finding("oauth", f"a call needs a token; {status.auth.grants} granted")


def isolation(stack: Stack) -> Iterator[Finding]:
    found = Isolation.model_validate(stack.owner().call("POST", "probe"))
    if found.kind == "none":
        why = "; ".join(check.detail for check in found.checks if not check.ok)
        fix = ("Install bubblewrap and run `hitch up`, or use an engine: `hitch up --docker`.",)
        yield Finding("isolation", f"Commands are off. {why}", fix)
        return
    yield Finding("isolation", f"{found.kind}, {found.view} view", () if found.ok else _RESTART)
    for check in found.checks:
        yield Finding(f"isolation.{check.name}", check.detail, () if check.ok else _RESTART)


def way_in(stack: Stack) -> Iterator[Finding]:
    now = standing(stack)
    tunnel, connection = now.tunnel, now.connection
    fix = () if tunnel.ok else tunnel.advice or _UP
    # Never one that is still trying: a new quick tunnel has a new address.
    repair = Repair("started the tunnel", partial(lifecycle.ensure, stack))
    detail = f"{tunnel.kind}: {tunnel.message}"
    yield Finding("tunnel", detail, fix, repair if tunnel.state == "stopped" else None)
    fix = () if connection.ok else connection.advice or ("Mend the tunnel first.",)
    yield Finding("connection", connection.message, fix)


def dependencies(stack: Stack, status: Status) -> Iterator[Finding]:
    for shown in offer.found(stack, status).values():
        found = shown.standing
        detail = f"{shown.project}: {found.state}" + (f" ({found.reason})" if found.reason else "")
        first = "Put that right, then run" if found.state is State.INVALID else "Run"
        # Never a repair: install scripts get a network only on the owner's word.
        fix = (f"{first} `hitch env build` there.",) if found.advice else ()
        yield Finding("dependencies", detail, fix)


def toolsets(stack: Stack) -> Iterator[Finding]:
    if not (damage := stack.owner().call("GET", "damage")):
        yield Finding("toolsets", "their databases are sound")
    bridge = resource_name(stack.instance.id, "bridge")
    for file, problem in damage.items():
        # Never a repair: what is left in it may be worth rescuing.
        move = shlex.join([*("docker", "exec", bridge) * stack.has_engine, "mv", file, f"{file}~"])
        fix = (f"To start that one store afresh, run `{move}`, then `hitch restart`.",)
        yield Finding("toolsets", f"{file}: {problem}", fix)


def _start(stack: Stack) -> None:
    lifecycle.start(stack, stack.instance.config())


def _still_differs(stack: Stack, root: str) -> bool:
    """The folder may have been changing between the two looks."""
    again = (each for each in stack.owner().status().workspaces if each.root_path == root)
    return any(each.fingerprint != fingerprint(root) for each in again)


def _ask(port: int, method: str, path: str) -> tuple[int, bytes]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read(64 * 1024)
