"""Asks the bridge for the state of environments. Unlike `build.py`, it is quick to import."""

from contextlib import suppress

from hitch.common.errors import HitchError
from hitch.environments.status import EnvironmentReport, EnvironmentTarget
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.stack import Stack


def fetch_status(stack: Stack, target: EnvironmentTarget) -> EnvironmentReport:
    return EnvironmentReport.model_validate(stack.admin_client().environment("show", target))


def fetch_statuses(stack: Stack, status: BridgeStatus) -> dict[str, EnvironmentReport]:
    """Returns the state of the project at each workspace's root, by workspace id."""
    report: dict[str, EnvironmentReport] = {}
    if not stack.has_engine:  # Nothing could be built.
        return report
    for workspace in status.workspaces:
        with suppress(HitchError):  # No command can run there.
            target = EnvironmentTarget(workspace=workspace.workspace_id)
            report[workspace.workspace_id] = fetch_status(stack, target)
    return report
