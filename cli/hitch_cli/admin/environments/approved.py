"""Remembers what the owner has approved for each project, where the bridge cannot write."""

from typing import Literal

from pydantic import Field

from hitch.common.values import Value
from hitch.environments.choices import BuildChoices
from hitch.environments.status import EnvironmentReport
from hitch_cli.deploy.instance import Instance

_FILE = "environments.json"


class ApprovedEnvironment(Value):
    """Describes a project's last build that succeeded."""

    choices: BuildChoices = BuildChoices()
    build_name: str | None = None
    # As `NamedPackages` has them.
    packages: frozenset[str] = frozenset()
    sources: frozenset[str] = frozenset()
    # The hidden files and the suggestions that the owner has been offered.
    offered: frozenset[str] = frozenset()


class _ApprovedEnvironments(Value):
    version: Literal[1] = 1
    # By the project's absolute path.
    projects: dict[str, ApprovedEnvironment] = Field(default_factory=dict)


def load_approved(instance: Instance, report: EnvironmentReport) -> ApprovedEnvironment:
    if found := list_approved(instance).get(report.project):
        return found
    # Version 0.1 kept these two only in the bridge's record. Neither lets a build do more.
    last = report.dependencies.built.choices if report.dependencies.built else BuildChoices()
    return ApprovedEnvironment(choices=BuildChoices(skip=last.skip, extras=last.extras))


def save_approved(instance: Instance, project: str, approved: ApprovedEnvironment | None) -> None:
    """Call it with the build lock held. None forgets the project."""
    projects = {path: each for path, each in list_approved(instance).items() if path != project}
    stored = _ApprovedEnvironments(projects=projects | ({project: approved} if approved else {}))
    instance.write(_FILE, stored.model_dump_json())


def list_approved(instance: Instance) -> dict[str, ApprovedEnvironment]:
    hint = "Remove it, and give `hitch env build` each project's options again."
    stored = instance.read(_FILE, _ApprovedEnvironments, hint)
    return stored.projects if stored else {}
