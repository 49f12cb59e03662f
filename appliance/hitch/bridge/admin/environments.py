"""The owner's routes for a project's dependencies. No tool leads here."""

from fastapi import APIRouter

from hitch.common.errors import Code, HitchError
from hitch.environments.builds import DependencyBuilds, PreparedBuild
from hitch.environments.installed import BuildRecord
from hitch.environments.parts import BuildChoices
from hitch.environments.status import (
    EnvironmentReport,
    EnvironmentTarget,
    FinishBuildRequest,
    dependency_status,
    devcontainer_image,
    scan_project,
)
from hitch.policy.schema import Tier
from hitch.sandbox.request import is_home
from hitch.tools.framework.tool import Services
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind


def environment_routes(services: Services) -> APIRouter:
    routes, builds = APIRouter(prefix="/owner/environment"), DependencyBuilds(services.trail)

    def found(place: EnvironmentTarget) -> tuple[Workspace, WorkspacePath]:
        workspace = services.workspaces.select(place.workspace)
        project = project_of(workspace.resolve(place.cwd).expect(FileKind.DIR))
        project.require(Tier.WRITE_EXEC)
        if is_home(workspace, project):
            message = "A home directory is never a project."
            raise HitchError(Code.COMMAND_DENIED, message, "Run this inside a git repository.")
        return workspace, project

    @routes.post("/show")
    def show(place: EnvironmentTarget) -> EnvironmentReport:
        workspace, project = found(place)
        survey, is_default = scan_project(project), not workspace.policy.sandbox.own_image
        return EnvironmentReport(
            project=project.location,
            standing=dependency_status(workspace, survey, place.choices),
            devcontainer_image=devcontainer_image(survey) if is_default else None,
        )

    @routes.post("/prepare")
    def prepare(place: EnvironmentTarget) -> PreparedBuild:
        return builds.prepare(*found(place), place.choices or BuildChoices())

    @routes.post("/finish")
    def finish(build: FinishBuildRequest) -> BuildRecord:
        return builds.finish(build.name, build.notes)

    @routes.post("/abandon")
    def abandon() -> None:
        builds.abandon()

    @routes.post("/reset")
    def reset(place: EnvironmentTarget) -> dict[str, str]:
        _, project = found(place)
        builds.reset(project)
        return {"project": project.location}

    return routes
