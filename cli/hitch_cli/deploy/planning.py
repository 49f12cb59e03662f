"""Turns the owner's configuration into a plan: a `Deployment`, or a `ProcessPlan` with no engine.

Planning also refuses whatever cannot be served, and decides which folders beside the workspaces the
bridge may read for a toolset.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from docker import APIClient

from hitch.common.errors import Code, HitchError
from hitch.common.locations import PACKAGE, READ_ONLY_MOUNTS
from hitch.git.repository import discover_registration
from hitch.launcher.containers.services import Deployment
from hitch.policy.schema import Policy, Toolset
from hitch.policy.settings import Host, ReadOnlyMount, Registration, Settings
from hitch.reading.mounts import policy_for_mount
from hitch_cli.common.terminal import note
from hitch_cli.deploy import custom_image, engine, host, images, policy_sources, roots
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.kubernetes.access import fetch_login, prepare_launcher
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.deploy.shell_proxy import list_proxy_hosts

_CONTEXT_FOLDER = "context"
# These toolsets run containers from the browser's image.
_USE_BROWSER = {Toolset.PREVIEW, Toolset.DESKTOP}

# The engine picks the admin API's port at each start, and `Stack.admin_client` looks it up.
_ANY_PORT = 0

# Needed for temporary files, and to fetch a client's metadata behind a company's CA.
_INHERITED_VARIABLES = ("TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class ProcessPlan:
    settings: Settings
    public_port: int
    environment: dict[str, str]

    def digest(self) -> str:
        """Hashes what needs a restart: the settings, a replaced folder, an upgrade, a new bwrap."""
        folders = [os.stat(each.root).st_ino for each in self.settings.workspaces]
        source = sorted((str(file), file.stat().st_mtime_ns) for file in PACKAGE.rglob("*.py"))
        program = shutil.which("bwrap", path=self.environment["PATH"])
        facts = [self.settings.model_dump_json(), folders, source, program]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def plan_deployment(
    api: APIClient, instance: Instance, config: InstanceConfig, build_later: bool = False
) -> Deployment:
    """Plans the containers, and builds their images.

    Every check comes before the builds, which may take minutes. With `build_later`, the default
    sandbox image and the browser's are only named if the former is missing.
    """
    sources, access = PolicySources.of(config), engine.inspect_access(api)
    policy = custom_image.resolve_image_policy(sources.policy, config)
    policy_sources.check_public_access(sources, config.tunnel_in_use, config.public_url)
    policy_sources.check_image(sources, policy.sandbox)
    policy_sources.check_runtime(sources, api.info().get("Runtimes") or ())
    login = fetch_login(sources) if policy.sandbox.backend == "kubernetes" else None
    facts = custom_image.protect_dockerfile_folder(host.describe(instance, config), policy)
    facts = add_read_only_mounts(facts, instance, config, policy, access.socket)
    workspaces = tuple(_check_workspaces(config, policy, facts, access.socket))
    own_recipe = custom_image.dockerfile_recipe(policy, facts, [each.root for each in workspaces])
    appliance = images.ensure_appliance_image(api)
    uses_browser = _USE_BROWSER & {*policy.toolsets} and not login
    is_default = not (policy.sandbox.own_image or policy.sandbox.packages or config.toolchains)
    if (
        build_later
        and is_default
        and not login
        and (sandbox := images.find_unbuilt(api, images.sandbox_recipe()))
    ):
        preview = images.browser_recipe().tag(images.ensure_base(api)) if uses_browser else None
    else:
        sandbox = custom_image.ensure_sandbox_image(
            api, images.ensure_images(api).sandbox, policy, config.toolchains, own_recipe
        )
        preview = images.ensure_preview_image(api) if uses_browser else None
    registry, tags = policy.sandbox.kubernetes.registry, images.ImageTags(appliance, sandbox)
    cluster = prepare_launcher(api, instance, login, registry, tags) if login and registry else None
    port = config.port or host.choose_port()
    settings = Settings(
        instance=instance.id,
        local_url=f"http://127.0.0.1:{port}",
        public_url=config.public_url,
        tunnel=config.tunnel_in_use,
        owner_token_sha256=instance.token_sha256(),
        sandbox_image=sandbox,
        preview_image=preview,
        workspaces=workspaces,
        added_at=config.added_at_by_id(),
        policy=policy,
        host=facts,
        dispatch=config.dispatch and policy.dispatch.allowed,
        catalogue=config.catalogue,
    )
    return Deployment(
        settings=settings,
        image=appliance,
        user=access.user,
        engine_socket=access.socket,
        engine_socket_group=access.socket_group
        or engine.read_socket_group(api, instance.id, appliance, access),
        public_port=port,
        owner_port=_ANY_PORT,
        groups=access.groups,
        hosts=list_proxy_hosts(),
        cluster=cluster,
    )


def plan_process(instance: Instance, config: InstanceConfig) -> ProcessPlan:
    policy = _process_policy(PolicySources.of(config), config)
    facts = host.describe(instance, config)
    facts = add_read_only_mounts(facts, instance, config, policy, engine_socket=None)
    port = config.port or host.choose_port()
    settings = Settings(
        instance=instance.id,
        local_url=f"http://127.0.0.1:{port}",
        public_url=config.public_url,
        owner_token_sha256=instance.token_sha256(),
        sandbox_image="",
        workspaces=tuple(_check_workspaces(config, policy, facts, None)),
        added_at=config.added_at_by_id(),
        policy=policy,
        host=facts,
        dispatch=config.dispatch and policy.dispatch.allowed,
        catalogue=config.catalogue,
    )
    passed = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    return ProcessPlan(
        settings, port, passed | {"PATH": _safe_path(config), "HOME": "/nonexistent"}
    )


def _check_workspaces(
    config: InstanceConfig, policy: Policy, facts: Host, engine_socket: str | None
) -> Iterator[Registration]:
    """Yields each registered root that still exists, and raises for one that cannot be served."""
    for root in config.roots:
        if not roots.is_present(root):
            note(f"warning: skipping {root}, which is gone. `hitch workspace remove` forgets it.")
            continue
        roots.check(root, policy, facts)
        if engine_socket:
            roots.check_excludes_socket(root, engine_socket)
        yield discover_registration(Path(root))


def _process_policy(sources: PolicySources, config: InstanceConfig) -> Policy:
    policy_sources.check_no_engine(sources)
    policy_sources.check_public_access(sources, None, config.public_url)
    policy = custom_image.resolve_image_policy(sources.policy, config)
    if policy.sandbox.own_image or policy.sandbox.packages:
        note("warning: with no engine, commands use this machine's programs, not your image.")
    return policy


def _safe_path(config: InstanceConfig) -> str:
    """Returns PATH without the folders that the model can write.

    The bridge runs `git`, `rg` and `bwrap` outside any sandbox.
    """
    folders = (os.path.realpath(each) for each in os.get_exec_path() if os.path.isabs(each))
    safe = [folder for folder in folders if not roots.is_within(folder, config.roots)]
    return os.pathsep.join(safe) or os.defpath


def add_read_only_mounts(
    host: Host,
    instance: Instance,
    config: InstanceConfig,
    policy: Policy,
    engine_socket: str | None,
) -> Host:
    """Returns `host` with the folders that toolsets may read.

    With no engine nothing is mounted, and each folder is read where it is.
    """
    wanted = [(Toolset.SKILLS, folder) for folder in skill_folders(host, config, policy)]
    if Toolset.CONTEXT in policy.toolsets:
        wanted.append((Toolset.CONTEXT, _context_folder(host, instance, config, policy)))
    if Toolset.CODEX in policy.toolsets:
        wanted.append((Toolset.CODEX, _codex_sessions_folder(host, config, policy)))
    mounts = []
    for number, (toolset, folder) in enumerate(wanted):
        # A read-only mount does not stop a connection to a socket in it.
        if engine_socket and roots.is_within(engine_socket, [folder]):
            raise _unmountable_error(
                folder, "it holds Docker's socket, which the bridge must never have"
            )
        place = str(READ_ONLY_MOUNTS / str(number)) if engine_socket else folder
        seen_at = place if os.path.isdir(folder) else None
        mounts.append(ReadOnlyMount(toolset=toolset, folder=folder, seen_at=seen_at))
    return host.model_copy(update={"read_only_mounts": tuple(mounts)})


def skill_folders(host: Host, config: InstanceConfig, policy: Policy) -> list[str]:
    named = policy.skills.folders if Toolset.SKILLS in policy.toolsets else ()
    return list(dict.fromkeys(_check_mountable(each, host, config, policy) for each in named))


def _context_folder(host: Host, instance: Instance, config: InstanceConfig, policy: Policy) -> str:
    """Returns the folder for the owner's GPT.md, and creates it if need be.

    The whole folder is mounted, since a mount of the file would miss an edit saved by rename.
    """
    folder = instance.folder / _CONTEXT_FOLDER
    if os.path.lexists(folder) and not roots.is_present(str(folder)):
        return _check_mountable(str(folder), host, config, policy)
    if not folder.exists():
        folder.mkdir(0o700)
        note(f"Your own instructions for the model go in {folder / 'GPT.md'}")
    return str(folder)


def _codex_sessions_folder(host: Host, config: InstanceConfig, policy: Policy) -> str:
    """Returns Codex's `sessions` folder. The folder above it, which has the login, stays out."""
    home = os.path.abspath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
    named = os.path.join(home, "sessions")
    try:
        folder = _check_mountable(named, host, config, policy)
        if roots.is_within(os.path.realpath(os.path.join(home, "auth.json")), [folder]):
            raise _unmountable_error(named, "it holds Codex's login")
    except HitchError as error:
        hint = "Set CODEX_HOME to Codex's folder, or turn the codex toolset off."
        raise HitchError(error.code, error.message, hint) from error
    return folder


def _check_mountable(named: str, host: Host, config: InstanceConfig, policy: Policy) -> str:
    """Returns the folder's real path, or raises if the model must not see it."""
    written = os.path.normpath(os.path.expanduser(named))
    folder = os.path.realpath(written)
    if folder.encode(errors="replace").decode() != folder:
        raise _unmountable_error(named, "its path is not UTF-8")
    if folder in ("/", "/root") or _is_a_home(folder, host):
        raise _unmountable_error(named, "it is a home directory, or holds one")
    if any(roots.is_within(folder, [p]) or roots.is_within(p, [folder]) for p in host.private):
        raise _unmountable_error(named, "hitch keeps its own state there")
    if denied := roots.denied_folder(folder, policy_for_mount(policy), host.home):
        raise _unmountable_error(named, f"policy hides {denied}")
    for step in (Path(written), *Path(written).parents):
        # A checkout could otherwise choose what is mounted.
        root = roots.innermost(os.path.realpath(step.parent), config.roots)
        if root and step.is_symlink() and not roots.innermost(folder, [root]):
            raise _unmountable_error(named, f"a symlink in the workspace {root} leads to it")
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        note(f"warning: skipping {named}, which {problem}.")
    return folder


def _is_a_home(folder: str, host: Host) -> bool:
    if host.home and roots.is_within(host.home, [folder]):
        return True
    return bool({"/home", "/Users"} & {folder, os.path.dirname(folder)})


def _unmountable_error(folder: str, reason: str) -> HitchError:
    return HitchError(
        Code.POLICY_INVALID,
        f"{folder} cannot be shown to the model: {reason}.",
        "Name a folder that holds nothing else, as in `skills: {folders: [~/.agents/skills]}`.",
    )
