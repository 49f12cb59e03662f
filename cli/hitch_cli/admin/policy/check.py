"""`hitch policy check`: validates one policy file, or all that `hitch up` would read."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hitch.common.values import Value
from hitch.git.hidden_files import open_workspace
from hitch.policy import ceiling, folder_config, load, parsing
from hitch.policy.ceiling import Clamp
from hitch.policy.settings import Registration
from hitch.workspace.scanning import Scanner
from hitch_cli.deploy import custom_image, host, planning, policy_sources, roots
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.policy_sources import PolicySources

_NO_HOME = Path("/nonexistent")


class PolicyCheckResult(Value):
    files: Sequence[str]
    clamped: Sequence[Clamp] = ()


def check_file(file: Path, is_team: bool) -> PolicyCheckResult:
    name = str(file.absolute())
    if is_team or file.absolute() in ceiling.ceiling_files():
        PolicySources.read(load.DEFAULT, _NO_HOME, [file])
    elif file.name.endswith(folder_config.CONFIG_FILE):
        folder_config.parse_config(name, parsing.read_policy_file(file))
    elif file.name.endswith(folder_config.DENY_FILE):
        folder = file.resolve().parent
        folder_config.parse_deny_file(
            name, parsing.read_policy_file(file), None if folder == Path.home() else str(folder)
        )
    else:
        sources = PolicySources.read(name, _NO_HOME, ceiling.ceiling_files())
        policy_sources.check_image(sources, sources.policy.sandbox)
        return PolicyCheckResult(files=[name], clamped=sources.clamps)
    return PolicyCheckResult(files=[name])


def check_instance(instance: Instance) -> PolicyCheckResult:
    config = instance.config()
    sources, facts = PolicySources.of(config), host.describe(instance, config)
    policy_sources.check_image(
        sources, custom_image.resolve_image_policy(sources.policy, config).sandbox
    )
    policy_sources.check_public_access(sources, config.tunnel_in_use, config.public_url)
    planning.skill_folders(facts, config, sources.policy)
    files = [sources.documents[-1].file, *(each.document.file for each in sources.ceilings)]
    for root in filter(roots.is_present, config.roots):
        roots.check(root, sources.policy, facts)
        workspace = open_workspace(Registration(root=root), sources.policy, facts)
        with closing(workspace.root):
            # A scan reads every .c2c.json and .c2cignore, and raises for an invalid one.
            Scanner().scan(workspace.top())
        files.append(f"the narrowing files in {root}")
    return PolicyCheckResult(files=files, clamped=sources.clamps)
