"""`hitch policy check`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hitch.policy import ceiling, load, narrowing, source
from hitch.policy.ceiling import Clamp
from hitch.settings import Registration
from hitch.values import Value
from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Surveyor
from hitch_cli import host, loans, roots
from hitch_cli.images import chosen
from hitch_cli.instance import Instance
from hitch_cli.policy import refusals
from hitch_cli.policy.sources import Sources

_NO_HOME = Path("/nonexistent")


class Checked(Value):
    files: Sequence[str]
    clamped: Sequence[Clamp] = ()


def one(file: Path, is_team: bool) -> Checked:
    name = str(file.absolute())
    if is_team or file.absolute() in ceiling.files():
        Sources.read(load.DEFAULT, _NO_HOME, [file])
    elif file.name.endswith(narrowing.CONFIG):
        narrowing.config(name, source.read(file))
    elif file.name.endswith(narrowing.IGNORE):
        folder = file.resolve().parent
        narrowing.ignored(name, source.read(file), None if folder == Path.home() else str(folder))
    else:
        sources = Sources.read(name, _NO_HOME, ceiling.files())
        refusals.check_image(sources, sources.policy.sandbox)
        return Checked(files=[name], clamped=sources.clamps)
    return Checked(files=[name])


def everything(instance: Instance) -> Checked:
    config = instance.config()
    sources, facts = Sources.of(config), host.describe(instance, config)
    refusals.check_image(sources, chosen.settled(sources.policy, config).sandbox)
    refusals.check_way_in(sources, config.tunnel_in_use, config.public_url)
    loans.skill_folders(facts, config, sources.policy)
    files = [sources.sheets[-1].file, *(each.sheet.file for each in sources.ceilings)]
    for root in filter(roots.is_present, config.roots):
        roots.check(root, sources.policy, facts)
        workspace = Workspace(Registration(root=root), sources.policy, facts)
        with closing(workspace.root):
            # It reads every narrowing file on its way.
            Surveyor().survey(workspace.top())
        files.append(f"the narrowing files in {root}")
    return Checked(files=files, clamped=sources.clamps)
