"""The checks that need no running bridge."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from hitch.errors import HitchError
from hitch.policy.schema import Policy
from hitch_cli import host, roots
from hitch_cli.doctor.findings import Finding, Repair
from hitch_cli.images import base, build, recipe
from hitch_cli.instance import Config, Instance
from hitch_cli.stack import Stack


def state(instance: Instance) -> Finding:
    token = instance.folder / "owner-token"
    if token.exists() and token.stat().st_mode & 0o077:
        repair = Repair("closed the owner's token to other users", partial(token.chmod, 0o600))
        return Finding("state", f"Others may read {token}.", ("Run `chmod 600` on it.",), repair)
    return Finding("state", str(instance.folder))


def engine(stack: Stack) -> Finding:
    if stack.has_engine:
        version = stack.api.version()
        return Finding("engine", f"Docker {version['Version']}, API {version['ApiVersion']}")
    if missing := [name for name in ("git", "rg") if not shutil.which(name)]:
        detail = f"With no engine, the tools need {' and '.join(missing)} on this machine."
        return Finding("engine", detail, ("Install git and ripgrep, then run `hitch restart`.",))
    return Finding("engine", "none: hitch runs as a process")


def images(stack: Stack) -> Finding:
    api, named = stack.api, os.environ.get(base.VARIABLE)
    bases = (base.image_id(api, name) for name in (named, base.BOOTSTRAPPED, base.DEFAULT) if name)
    below = next(filter(None, bases), None)
    tags = [each.tag(below) for each in (recipe.appliance(), recipe.sandbox())] if below else []
    found = [base.image_id(api, tag) for tag in tags]
    if not (found and all(found)):
        repair = Repair("built the images", partial(build.ensure, api))
        fix = ("Run `hitch images build`.",)
        return Finding("images", "The images of this version are not built.", fix, repair)
    if any(each.is_running and each.image != found[0] for each in stack.services()):
        fix = ("Run `hitch up`. It keeps every grant, and ends running jobs.",)
        return Finding("images", "Another version of hitch is running.", fix)
    return Finding("images", ", ".join(tags))


def workspaces(instance: Instance, config: Config, policy: Policy) -> Iterator[Finding]:
    if not config.roots:
        yield Finding("workspaces", "No folder is registered.", ("Run `hitch up -w DIR`.",))
    facts = host.describe(instance, config)
    for root in config.roots:
        if not roots.is_present(root):
            fix = ("Bring it back, or forget it with `hitch workspace remove`.",)
            yield Finding("workspaces", f"{root} is gone.", fix)
            continue
        try:
            roots.check(root, policy, facts)
        except HitchError as error:
            yield Finding.of("workspaces", error)
