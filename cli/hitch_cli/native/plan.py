"""From what the owner configured to what the process is started with."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hitch.bundle import PACKAGE
from hitch.policy.schema import Policy
from hitch.settings import Host, Registration, Settings
from hitch.workspace.git.discover import registration
from hitch_cli import host, loans, ports, roots
from hitch_cli.images import chosen
from hitch_cli.instance import Config, Instance
from hitch_cli.plan import origin
from hitch_cli.policy import refusals
from hitch_cli.policy.sources import Sources
from hitch_cli.terminal import note

# For temporary files, and for fetching a client's metadata behind a company's CA.
_PASSED_ON = ("TMPDIR", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    public_port: int
    environment: dict[str, str]

    def digest(self) -> str:
        """A replaced folder, an upgrade and a bubblewrap installed since are all changes too."""
        folders = [os.stat(each.root).st_ino for each in self.settings.workspaces]
        source = sorted((str(file), file.stat().st_mtime_ns) for file in PACKAGE.rglob("*.py"))
        program = shutil.which("bwrap", path=self.environment["PATH"])
        facts = [self.settings.model_dump_json(), folders, source, program]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def process_plan(instance: Instance, config: Config) -> Plan:
    policy, facts = _for_a_process(Sources.of(config), config), host.describe(instance, config)
    facts = loans.added(facts, instance, config, policy, engine_socket=None)
    port = config.port or ports.first_choice()
    settings = Settings(
        instance=instance.id,
        local_url=origin(port),
        public_url=config.public_url,
        owner_token_sha256=instance.token_sha256(),
        sandbox_image="",
        workspaces=tuple(_workspaces(config, policy, facts)),
        added_at=config.added_at_by_id(),
        policy=policy,
        host=facts,
        dispatch=config.dispatch and policy.dispatch.allowed,
    )
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return Plan(settings, port, passed | {"PATH": _path(config), "HOME": "/nonexistent"})


def _for_a_process(sources: Sources, config: Config) -> Policy:
    refusals.check_no_engine(sources)
    refusals.check_way_in(sources, None, config.public_url)
    policy = sources.policy
    sandbox = chosen.settled(policy, config).sandbox
    if sandbox.own_image or sandbox.packages:
        note("warning: with no engine, commands use this machine's programs, not your image.")
    return policy.model_copy(update={"sandbox": sandbox.model_copy(update={"view": "copy"})})


def _workspaces(config: Config, policy: Policy, facts: Host) -> Iterator[Registration]:
    for root in config.roots:
        if roots.is_present(root):
            roots.check(root, policy, facts)
            yield registration(Path(root))
        else:
            note(f"warning: skipping {root}, which is gone. `hitch workspace remove` forgets it.")


def _path(config: Config) -> str:
    """Less what a model can write: the bridge runs `git`, `rg` and `bwrap` outside any sandbox."""
    folders = (os.path.realpath(each) for each in os.get_exec_path() if os.path.isabs(each))
    safe = [folder for folder in folders if not roots.is_within(folder, config.roots)]
    return os.pathsep.join(safe) or os.defpath
