"""The sandbox image, when the owner asks for more packages, a Dockerfile or another image."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from docker import APIClient

from hitch.common.errors import Code, HitchError
from hitch.git.hidden_files import open_workspace
from hitch.launcher.containers.spec import MB
from hitch.policy.schema import Policy
from hitch.policy.settings import Host, Registration
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from hitch_cli.deploy import images, roots
from hitch_cli.deploy.build_network import BuildNetwork
from hitch_cli.deploy.images import ImageRecipe
from hitch_cli.deploy.instance import InstanceConfig

MAX_CONTEXT_MB = 64
_OWN_FOLDER = "Give it a small folder of its own, such as .devcontainer/."


def resolve_image_policy(policy: Policy, config: InstanceConfig) -> Policy:
    """Returns the policy with `hitch up --image` applied, and the Dockerfile's real path."""
    sandbox = policy.sandbox
    if config.image:
        overrides = {"image": config.image, "dockerfile": None, "packages": ()}
        sandbox = sandbox.model_copy(update=overrides)
    elif sandbox.dockerfile:
        file = Path(config.policy or "").parent / os.path.expanduser(sandbox.dockerfile)
        sandbox = sandbox.model_copy(update={"dockerfile": os.path.realpath(file)})
    return policy.model_copy(update={"sandbox": sandbox})


def protect_dockerfile_folder(host: Host, policy: Policy) -> Host:
    """Returns `host` with the Dockerfile's folder among those that the model must not write.

    `hitch up` builds it without asking, as root and with a network.
    """
    file = policy.sandbox.dockerfile
    folders = (os.path.dirname(file),) if file else ()
    return host.model_copy(update={"installation": host.installation + folders})


def dockerfile_recipe(policy: Policy, host: Host, served: Sequence[str]) -> ImageRecipe | None:
    """Returns the recipe for sandbox.dockerfile, if that is set.

    The context is the Dockerfile's folder without its denied files, since commands see the image.
    """
    if not (file := policy.sandbox.dockerfile):
        return None
    folder, name = os.path.split(file)
    if not os.path.isfile(file):
        raise _invalid_dockerfile(
            file, "there is no such file", "Its path starts at the policy's folder."
        )
    if any(roots.is_within(root, [folder]) for root in served):
        raise _invalid_dockerfile(
            file, "its folder is a whole workspace, which the model can write"
        )
    root = roots.innermost(folder, served) or folder
    workspace = open_workspace(Registration(root=root), policy, host)
    with closing(workspace.root):
        files = list(_read_permitted_files(workspace, os.path.relpath(folder, root), file))
    programs = frozenset(path for path, _, is_program in files if is_program)
    return ImageRecipe("custom", name, {path: data for path, data, _ in files}, programs)


def ensure_sandbox_image(
    api: APIClient, default: str, policy: Policy, toolchains: Sequence[str], own: ImageRecipe | None
) -> str:
    """Builds or pulls the image that commands run in, and returns its tag or id."""
    if image := policy.sandbox.image:
        return require_image(api, image)
    packages = sorted({*policy.sandbox.packages, *toolchains})
    recipes = filter(None, (images.packages_recipe(packages) if packages else None, own))
    # Without pip's settings: a `COPY .` would put an index's password into the image.
    return build_on(api, default, recipes, replace(BuildNetwork.of_host(), pip={}))


def build_on(
    api: APIClient, image: str, recipes: Iterable[ImageRecipe], network: BuildNetwork
) -> str:
    """Builds each recipe on the one before, unless it is built already. Returns the last tag."""
    for recipe in recipes:
        parent_id = images.image_id(api, image) or image
        if not images.image_id(api, image := recipe.tag(parent_id)):
            images.build_image(api, recipe, parent_id, network)
    return image


def require_image(api: APIClient, name: str) -> str:
    """Returns the image's id, so that commands run in the very image that passed the probe."""
    if found := images.image_id(api, name) or images.pull_image(api, name):
        return found
    hint = "Check the name and `docker login`. `--image default` forgets an --image."
    raise HitchError(Code.BUILD_FAILED, f"There is no image {name}, here or to be pulled.", hint)


def _read_permitted_files(
    workspace: Workspace, folder: str, file: str
) -> Iterator[tuple[str, bytes, bool]]:
    """Yields each permitted file's path and content, and whether it is executable."""
    top, remaining = workspace.resolve(folder), MAX_CONTEXT_MB * MB
    scan = Scanner().scan(top)
    for path in scan.below(""):
        if scan.kind(path) is FileKind.FILE:
            with top.descend(path).open() as stream:
                data, mode = stream.read(remaining + 1), os.fstat(stream.fileno()).st_mode
            if (remaining := remaining - len(data)) < 0:
                raise _invalid_dockerfile(file, f"its folder holds over {MAX_CONTEXT_MB} MiB")
            yield path, data, bool(mode & 0o100)


def _invalid_dockerfile(file: str, reason: str, hint: str = _OWN_FOLDER) -> HitchError:
    return HitchError(Code.POLICY_INVALID, f"{file} cannot be sandbox.dockerfile: {reason}.", hint)
