"""The owner's routes for a project's dependencies. No tool leads here."""

from fastapi import APIRouter

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox.dependencies.builds import Builds, Prepared
from hitch.sandbox.dependencies.generations import Record
from hitch.sandbox.dependencies.messages import Finish, Place, Shown
from hitch.sandbox.dependencies.parts import Choices
from hitch.sandbox.dependencies.standing import devcontainer_image, standing, surveyed
from hitch.sandbox.requests import is_home
from hitch.tools.tool import Services
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind


def router(services: Services) -> APIRouter:
    routes, builds = APIRouter(prefix="/owner/environment"), Builds(services.trail)

    def found(place: Place) -> tuple[Workspace, WorkspacePath]:
        workspace = services.workspaces.select(place.workspace)
        project = project_of(workspace.resolve(place.cwd).expect(Kind.DIR))
        project.require(Tier.WRITE_EXEC)
        if is_home(workspace, project):
            message = "A home directory is never a project."
            raise HitchError(Code.COMMAND_DENIED, message, "Run this inside a git repository.")
        return workspace, project

    @routes.post("/show")
    def show(place: Place) -> Shown:
        workspace, project = found(place)
        survey, is_default = surveyed(project), not workspace.policy.sandbox.own_image
        return Shown(
            project=project.location,
            standing=standing(workspace, survey, place.choices),
            devcontainer_image=devcontainer_image(survey) if is_default else None,
        )

    @routes.post("/prepare")
    def prepare(place: Place) -> Prepared:
        return builds.prepare(*found(place), place.choices or Choices())

    @routes.post("/finish")
    def finish(build: Finish) -> Record:
        return builds.finish(build.name, build.notes)

    @routes.post("/abandon")
    def abandon() -> None:
        builds.abandon()

    @routes.post("/reset")
    def reset(place: Place) -> dict[str, str]:
        _, project = found(place)
        builds.reset(project)
        return {"project": project.location}

    return routes
