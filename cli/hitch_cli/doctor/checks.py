"""The checks and repairs of `hitch doctor`.

A check only looks, and may name a repair. It is skipped if something that it depends on has failed.
"""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from functools import partial

from hitch.common.errors import HitchError
from hitch.common.local_http import request_local
from hitch.environments.status import DependencyState
from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import MB
from hitch.policy.schema import Policy
from hitch_cli.admin.environments.status import fetch_statuses
from hitch_cli.agents.browser import preferences
from hitch_cli.common.terminal import note
from hitch_cli.deploy import converge, custom_image, host, images, roots, startup
from hitch_cli.deploy.admin_api import BridgeStatus, IsolationReply
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.stack import SERVICES, Stack
from hitch_cli.deploy.tunnels import lifecycle
from hitch_cli.deploy.tunnels.health import check_reachability
from hitch_cli.doctor.control_plane import check_selectors
from hitch_cli.doctor.findings import RUN_UP, DoctorFinding, DoctorRepair

_RESTART = ("See `hitch logs`, then run `hitch restart`.",)


def run_checks(instance: Instance) -> list[DoctorFinding]:
    try:
        config = instance.config()
    except HitchError as error:
        return [DoctorFinding.of("state", error)]
    findings = [_check_state(instance), check_selectors(instance)]
    try:
        policy = custom_image.resolve_image_policy(host.load_policy(config), config)
        findings += _check_registered_roots(instance, config, policy)
    except HitchError as error:
        policy = None
        findings.append(DoctorFinding.of("policy", error))
    try:
        stack = Stack.current()
    except HitchError as error:
        return [*findings, DoctorFinding.of("engine", error)]
    findings += [_check_engine(stack), *([_check_images(stack)] if stack.has_engine else [])]
    findings.append(services := _check_services(stack))
    if not services.ok:
        return findings
    try:
        # The findings from before the bridge stopped answering are kept.
        findings.extend(_check_running(stack, config, policy, [f.name for f in findings]))
    except HitchError as error:
        findings.append(DoctorFinding.of("bridge", error))
    return findings


def run_repairs(
    instance: Instance, findings: list[DoctorFinding]
) -> tuple[list[str], list[DoctorFinding]]:
    """Runs the repairs and checks again. Returns the repairs that worked, and the new findings."""
    repairs = {finding.name: finding.repair for finding in findings if finding.repair}
    with instance.lock():
        for each in repairs.values():
            try:
                each.act()
            except HitchError as error:
                note(f"warning: {error.message} {error.hint}")
    after = run_checks(instance)
    return [repairs[f.name].done for f in after if f.ok and f.name in repairs], after


def _check_state(instance: Instance) -> DoctorFinding:
    token = instance.folder / "owner-token"
    if token.exists() and token.stat().st_mode & 0o077:
        repair = DoctorRepair(
            "closed the owner's token to other users", partial(token.chmod, 0o600)
        )
        return DoctorFinding(
            "state", f"Others may read {token}.", ("Run `chmod 600` on it.",), repair
        )
    return DoctorFinding("state", str(instance.folder))


def _check_registered_roots(
    instance: Instance, config: InstanceConfig, policy: Policy
) -> Iterator[DoctorFinding]:
    if not config.roots:
        yield DoctorFinding("workspaces", "No folder is registered.", ("Run `hitch up -w DIR`.",))
    facts = host.describe(instance, config)
    for root in config.roots:
        if not roots.is_present(root):
            fix = ("Bring it back, or forget it with `hitch workspace remove`.",)
            yield DoctorFinding("workspaces", f"{root} is gone.", fix)
            continue
        try:
            roots.check(root, policy, facts)
        except HitchError as error:
            yield DoctorFinding.of("workspaces", error)


def _check_engine(stack: Stack) -> DoctorFinding:
    if stack.has_engine:
        version = stack.api.version()
        return DoctorFinding("engine", f"Docker {version['Version']}, API {version['ApiVersion']}")
    if missing := [name for name in ("git", "rg") if not shutil.which(name)]:
        detail = f"With no engine, the tools need {' and '.join(missing)} on this machine."
        return DoctorFinding(
            "engine", detail, ("Install git and ripgrep, then run `hitch restart`.",)
        )
    return DoctorFinding("engine", "none: hitch runs as a process")


def _check_images(stack: Stack) -> DoctorFinding:
    api, named = stack.api, os.environ.get(images.BASE_VARIABLE)
    bases = (
        images.image_id(api, name)
        for name in (named, images.BOOTSTRAPPED_BASE, images.DEFAULT_BASE)
        if name
    )
    base_id = next(filter(None, bases), None)
    tags = (
        [each.tag(base_id) for each in (images.appliance_recipe(), images.sandbox_recipe())]
        if base_id
        else []
    )
    found = [images.image_id(api, tag) for tag in tags]
    if not (found and all(found)):
        repair = DoctorRepair("built the images", partial(images.ensure_images, api))
        fix = ("Run `hitch images build`.",)
        return DoctorFinding("images", "The images of this version are not built.", fix, repair)
    # A cluster's launcher has an image of its own.
    own = (each for each in stack.services() if each.labels.get("dev.hitch.image") != "kubernetes")
    if any(each.is_running and each.image != found[0] for each in own):
        fix = ("Run `hitch up`. It keeps every grant, and ends running jobs.",)
        return DoctorFinding("images", "Another version of hitch is running.", fix)
    return DoctorFinding("images", ", ".join(tags))


def _check_services(stack: Stack) -> DoctorFinding:
    running = {each.role for each in stack.services() if each.is_running}
    if not running:
        # No repair: the owner may have meant to stop, and a start would let clients in again.
        return DoctorFinding("services", "hitch is not running.", RUN_UP)
    if down := [role for role in SERVICES if role not in running]:
        repair = DoctorRepair(
            f"started the {down[0]}", lambda: startup.start_all(stack, stack.instance.config())
        )
        detail = f"The {down[0]} is not running, so the other checks are left out."
        return DoctorFinding("services", detail, ("Run `hitch doctor`, or `hitch up`.",), repair)
    return DoctorFinding("services", "the bridge and the launcher are running")


def _check_running(
    stack: Stack, config: InstanceConfig, policy: Policy | None, reported: list[str]
) -> Iterator[DoctorFinding]:
    status, present = stack.admin_client().status(), tuple(filter(roots.is_present, config.roots))
    if policy:
        yield _check_policy(stack, policy)
    yield from (faults := list(_check_served_roots(stack, status, present)))
    if not faults and "workspaces" not in reported:
        yield DoctorFinding(
            "workspaces", ", ".join(each.workspace_name for each in status.workspaces)
        )
    yield _check_oauth(stack, status)
    if (sandbox := stack.running_settings()[0].policy.sandbox).backend == "kubernetes":
        from hitch_cli.doctor import cluster  # It needs the optional client.

        yield from cluster.check_cluster(stack, sandbox.kubernetes)
    yield from _check_isolation(stack)
    yield _describe_disk_use(stack)
    yield from _check_tunnel(stack)
    if policy and policy.dispatch.allowed and config.dispatch:
        yield _check_dispatcher(stack.instance)
    yield from _check_dependencies(stack, status)
    if status.toolsets:
        yield from _check_toolsets(stack)


def _check_policy(stack: Stack, on_disk: Policy) -> DoctorFinding:
    running_policy = Policy.model_validate(stack.admin_client().get("policy"))
    if running_policy != on_disk:
        return DoctorFinding("policy", "The policy has changed since hitch started.", RUN_UP)
    return DoctorFinding("policy", f"valid and in force, in {running_policy.mode} mode")


def _check_served_roots(
    stack: Stack, status: BridgeStatus, registered: tuple[str, ...]
) -> Iterator[DoctorFinding]:
    served = {each.root_path: each for each in status.workspaces}
    mismatched = converge.find_mismatched_roots(status, stack.admin_client().status)
    for root in registered:
        if (workspace := served.get(root)) is None:
            yield DoctorFinding("workspaces", f"{root} is not being served.", RUN_UP)
        elif workspace.problem:
            fix = ("Fix that, then run `hitch up`.",)
            yield DoctorFinding("workspaces", f"{root}: {workspace.problem}", fix)
        elif root in mismatched:
            yield DoctorFinding("workspaces", f"The bridge sees another folder at {root}.", RUN_UP)


def _check_oauth(stack: Stack, status: BridgeStatus) -> DoctorFinding:
    port = stack.public_port() or 0
    origin = f"http://127.0.0.1:{port}"
    try:
        refused, _ = _request(port, "POST", "/mcp")
        _, resource = _request(port, "GET", "/.well-known/oauth-protected-resource/mcp")
        _, server = _request(port, "GET", "/.well-known/oauth-authorization-server")
        seen = (refused, json.loads(resource)["resource"], json.loads(server)["issuer"])
    except (OSError, ValueError, KeyError):
        return DoctorFinding("oauth", f"{origin} does not answer as the bridge does.", _RESTART)
    if seen != (401, f"{origin}/mcp", origin):
        return DoctorFinding("oauth", f"The challenge or the metadata is wrong: {seen}.", _RESTART)
    return DoctorFinding("oauth", f"a call needs a token; {status.auth.grants} granted")


def _request(port: int, method: str, path: str) -> tuple[int, bytes]:
    return request_local(port, method, path, seconds=5, max_bytes=64 * 1024)


def _check_isolation(stack: Stack) -> Iterator[DoctorFinding]:
    found = IsolationReply.model_validate(stack.admin_client().post("probe"))
    if found.kind == "none":
        why = "; ".join(check.detail for check in found.checks if not check.ok)
        fix = ("Install bubblewrap and run `hitch up`, or use an engine: `hitch up --docker`.",)
        yield DoctorFinding("isolation", f"Commands are off. {why}", fix)
        return
    yield DoctorFinding("isolation", found.kind, () if found.ok else _RESTART)
    for check in found.checks:
        yield DoctorFinding(f"isolation.{check.name}", check.detail, () if check.ok else _RESTART)


def _describe_disk_use(stack: Stack) -> DoctorFinding:
    used = {name: f"{size / MB:,.0f} MB" for name, size in stack.admin_client().get("disk").items()}
    return DoctorFinding(
        "disk",
        f"{used['copies']} in copies of projects, {used['repositories']} in their git histories, "
        f"{used['stores']} in dependencies and build output; {used['free']} free",
    )


def _check_tunnel(stack: Stack) -> Iterator[DoctorFinding]:
    now = check_reachability(stack)
    tunnel, connection = now.tunnel, now.connection
    fix = () if tunnel.ok else tunnel.advice or RUN_UP
    # Only a stopped tunnel is repaired: a restarted quick tunnel gets a new address.
    repair = DoctorRepair("started the tunnel", partial(lifecycle.ensure_tunnel, stack))
    detail = f"{tunnel.kind}: {tunnel.message}"
    yield DoctorFinding("tunnel", detail, fix, repair if tunnel.state == "stopped" else None)
    fix = () if connection.ok else connection.advice or ("Fix the tunnel first.",)
    yield DoctorFinding("connection", connection.message, fix)


def _check_dispatcher(instance: Instance) -> DoctorFinding:
    try:
        preferences.require_consent(instance)
    except HitchError as error:
        return DoctorFinding.of("dispatch", error)
    if (process := DispatcherProcess(instance)).is_running():
        return DoctorFinding("dispatch", "on, and the dispatcher is running")
    repair = DoctorRepair("started the dispatcher", process.align)
    return DoctorFinding("dispatch", "The dispatcher is not running.", ("Run `hitch up`.",), repair)


def _check_dependencies(stack: Stack, status: BridgeStatus) -> Iterator[DoctorFinding]:
    for report in fetch_statuses(stack, status).values():
        found = report.dependencies
        detail = f"{report.project}: {found.state}" + (f" ({found.reason})" if found.reason else "")
        first = "Fix that, then run" if found.state is DependencyState.INVALID else "Run"
        # No repair: install scripts get a network only when the owner asks.
        fix = (f"{first} `hitch env build` there.",) if found.advice else ()
        yield DoctorFinding("dependencies", detail, fix)


def _check_toolsets(stack: Stack) -> Iterator[DoctorFinding]:
    if not (damage := stack.admin_client().get("damage")):
        yield DoctorFinding("toolsets", "their databases are sound")
    bridge = resource_name(stack.instance.id, "bridge")
    for file, problem in damage.items():
        # No repair: what is left in the database may be worth rescuing.
        move = shlex.join([*("docker", "exec", bridge) * stack.has_engine, "mv", file, f"{file}~"])
        fix = (f"To start with an empty database, run `{move}`, then `hitch restart`.",)
        yield DoctorFinding("toolsets", f"{file}: {problem}", fix)
