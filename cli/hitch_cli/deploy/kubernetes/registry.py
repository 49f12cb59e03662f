"""Pushes images to the registry from which a cluster's nodes pull. A pod names each by digest."""

import re
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError

from hitch.common.errors import Code, HitchError
from hitch_cli.common.terminal import note
from hitch_cli.deploy import images

# A server that is no registry may answer with a whole page.
MAX_PROBLEM_CHARS = 200
_DIGEST = re.compile(r"digest: (sha256:[0-9a-f]{64})")


def push_image(api: APIClient, image: str, registry: str, name: str) -> str:
    """Returns the name by which a node pulls exactly this image."""
    found: Any = api.inspect_image(image)  # type: ignore[no-untyped-call]
    repository, tag = f"{registry}/hitch-{name}", found["Id"].removeprefix("sha256:")[:16]
    api.tag(found["Id"], repository, tag)
    try:
        return f"{repository}@{_push(api, repository, tag)}"
    finally:
        # Removing an image's only tag would remove the image.
        if set(found["RepoTags"] or ()) - {f"{repository}:{tag}"}:
            with suppress(APIError):  # Another hitch has removed this tag, or moved the others.
                api.remove_image(f"{repository}:{tag}", noprune=True)


def _push(api: APIClient, repository: str, tag: str) -> str:
    problem, is_announced, login = "it gave no digest", False, images.find_login(repository)
    try:
        for event in api.push(repository, tag, stream=True, decode=True, auth_config=login):
            problem = images.read_error(event) or problem
            if event.get("status") == "Pushing" and not is_announced:
                is_announced = True
                note(f"Pushing {repository}:{tag}")
            if digest := _DIGEST.search(event.get("status", "")):
                return digest[1]
    except APIError as error:
        problem = str(error.explanation)
    raise HitchError(
        Code.ENGINE_FAILED,
        f"{repository} could not be pushed: {problem[:MAX_PROBLEM_CHARS]}",
        "Check the registry's name, and that `docker login` has given you the right to push.",
    )
