"""The image that the others are built on: pulled, or made from Debian's packages."""

import os
import shutil
import subprocess
import tempfile

from docker import APIClient
from docker.errors import APIError, ImageNotFound
from requests import RequestException

from hitch.errors import Code, HitchError
from hitch_cli.terminal import note

VARIABLE = "HITCH_BASE_IMAGE"
DEFAULT = "debian:trixie-slim"
BOOTSTRAPPED = "hitch-base:trixie"
_MMDEBSTRAP = ("mmdebstrap", "--variant=minbase", "--include=ca-certificates", "trixie", "-")


def image_id(api: APIClient, name: str) -> str | None:
    try:
        return _id(api, name)
    except ImageNotFound:
        return None


def base_id(api: APIClient) -> str:
    chosen = os.environ.get(VARIABLE)
    for name in [chosen] if chosen else [BOOTSTRAPPED, DEFAULT]:
        if found := image_id(api, name):
            return found
    if found := pulled(api, chosen or DEFAULT):
        return found
    note(f"Using {BOOTSTRAPPED} instead.")
    return bootstrapped_id(api)


def bootstrapped_id(api: APIClient) -> str:
    if not image_id(api, BOOTSTRAPPED):
        bootstrap(api, BOOTSTRAPPED)
    return _id(api, BOOTSTRAPPED)


def bootstrap(api: APIClient, name: str) -> None:
    if not shutil.which(_MMDEBSTRAP[0]):
        raise HitchError(
            Code.BUILD_FAILED,
            "Making a base image without a registry needs mmdebstrap, which is not installed.",
            f"Run `sudo apt-get install mmdebstrap uidmap`, or set {VARIABLE} to a Debian 13 "
            "image that this engine has or can pull.",
        )
    note(f"Making {name} from Debian's packages. This takes about a minute, once.")
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        # A strict umask would otherwise close the image's folders to every user but root.
        made = subprocess.run(_MMDEBSTRAP, stdin=subprocess.DEVNULL, stdout=archive, umask=0o022)
        if made.returncode:
            raise HitchError(
                Code.BUILD_FAILED,
                "mmdebstrap could not make a base image; its messages are above.",
                "It needs Debian's archive and `debian-archive-keyring`. For a user who is not "
                "root it also needs `uidmap` and a range in /etc/subuid.",
            )
        repository, _, tag = name.partition(":")
        api.import_image_from_file(archive.name, repository, tag)


def _id(api: APIClient, name: str) -> str:
    return str(api.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]


def pulled(api: APIClient, name: str) -> str | None:
    note(f"Pulling {name}")
    try:
        problems = [e["error"] for e in api.pull(name, stream=True, decode=True) if "error" in e]
    except (APIError, RequestException) as error:
        problems = [getattr(error, "explanation", error)]
    if not problems:
        return image_id(api, name)
    note(f"warning: {name} cannot be pulled: {problems[0]}")
    return None
