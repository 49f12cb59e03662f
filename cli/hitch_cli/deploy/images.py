"""Builds hitch's images.

A tag is a hash of the build context and the base image, so an image is built only when one of those
has changed. The base is pulled, or else made from Debian's packages.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError, ImageNotFound
from requests import RequestException

from hitch.common.errors import Code, HitchError
from hitch.common.locations import BUNDLE, PACKAGE
from hitch_cli.common.terminal import note
from hitch_cli.deploy.build_network import BuildNetwork
from hitch_cli.deploy.engine import pack_tar

BASE_VARIABLE = "HITCH_BASE_IMAGE"
DEFAULT_BASE = "debian:trixie-slim"
BOOTSTRAPPED_BASE = "hitch-base:trixie"
_MMDEBSTRAP = ("mmdebstrap", "--variant=minbase", "--include=ca-certificates", "trixie", "-")

# The lines of a build's output that are shown as progress.
_PROGRESS_PREFIXES = ("Step ", "Fetched ", "Successfully installed")
_UNKNOWN_PACKAGE = re.compile(r"(?:Unable to locate package |: Package '(?=\S+ has no))([\w+.-]+)")
_HELD_CREDENTIALS = "dev.hitch.credentials=yes"


@dataclass(frozen=True)
class ImageRecipe:
    name: str
    dockerfile: str
    # Keyed by their paths in a checkout, which is the layout that the Dockerfiles expect.
    files: Mapping[str, bytes]
    programs: frozenset[str] = frozenset()
    # The stage to stop at, if not the last.
    target: str | None = None

    def tag(self, base_id: str) -> str:
        digest = hashlib.sha256(base_id.encode() + self.context()).hexdigest()
        return f"hitch-{self.name}:{digest[:16]}"

    def context(self, network: Mapping[str, bytes] | None = None) -> bytes:
        """Returns the context as a tar file.

        Modes, owners and times are fixed, for a stable hash.
        """
        extra = {f"build-network/{name}": data for name, data in (network or {}).items()}
        files = dict(sorted({**self.files, **extra}.items()))
        return pack_tar(files, lambda name: 0o755 if name in self.programs else 0o644)


@dataclass(frozen=True)
class ImageTags:
    appliance: str
    sandbox: str


def ensure_images(api: APIClient, bootstrap: bool = False) -> ImageTags:
    base_id = ensure_bootstrapped_base(api) if bootstrap else ensure_base(api)
    return ImageTags(
        _ensure_image(api, appliance_recipe(), base_id),
        _ensure_image(api, sandbox_recipe(), base_id),
    )


def ensure_browser_image(api: APIClient) -> str:
    """Builds the browser's image only on demand: it is large, and many owners never need it."""
    return _ensure_image(api, browser_recipe(), ensure_base(api))


def ensure_toolchains_image(api: APIClient) -> str:
    files = _read_tree(BUNDLE / "images/toolchains", "images/toolchains")
    recipe = ImageRecipe("toolchains", "images/toolchains/Dockerfile", files)
    return _ensure_image(api, recipe, ensure_base(api))


def ensure_preview_image(api: APIClient) -> str | None:
    """Returns the browser's image, or None after a warning: only previews need it."""
    try:
        return ensure_browser_image(api)
    except HitchError as error:
        note(f"warning: previews are off until `hitch up` can build their image. {error.hint}")
        return None


def appliance_recipe() -> ImageRecipe:
    files = {
        name: (BUNDLE / name).read_bytes() for name in ("Dockerfile", "images/requirements.txt")
    }
    files |= _read_tree(BUNDLE / "policies", "policies") | _read_tree(PACKAGE, "appliance/hitch")
    return ImageRecipe("appliance", "Dockerfile", files, target="appliance")


def sandbox_recipe() -> ImageRecipe:
    files = _read_tree(BUNDLE / "images/sandbox", "images/sandbox")
    return ImageRecipe("sandbox", "images/sandbox/Dockerfile", files)


def browser_recipe() -> ImageRecipe:
    files = {"images/requirements.txt": (BUNDLE / "images/requirements.txt").read_bytes()}
    files |= _read_tree(BUNDLE / "images/browser", "images/browser")
    files |= _read_tree(PACKAGE, "appliance/hitch")
    return ImageRecipe("browser", "images/browser/Dockerfile", files)


def packages_recipe(names: Sequence[str]) -> ImageRecipe:
    dockerfile = (BUNDLE / "images/packages/Dockerfile").read_bytes()
    files = {"Dockerfile": dockerfile, "packages.txt": "\n".join([*names, ""]).encode()}
    return ImageRecipe("packages", "Dockerfile", files)


def _read_tree(folder: Path, prefix: str) -> dict[str, bytes]:
    names = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {
        f"{prefix}/{name}": (folder / name).read_bytes()
        for name in names
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }


def ensure_base(api: APIClient) -> str:
    chosen = os.environ.get(BASE_VARIABLE)
    for name in [chosen] if chosen else [BOOTSTRAPPED_BASE, DEFAULT_BASE]:
        if found := image_id(api, name):
            return found
    if found := pull_image(api, chosen or DEFAULT_BASE):
        return found
    note(f"Using {BOOTSTRAPPED_BASE} instead.")
    return ensure_bootstrapped_base(api)


def ensure_bootstrapped_base(api: APIClient) -> str:
    if not image_id(api, BOOTSTRAPPED_BASE):
        bootstrap_base(api, BOOTSTRAPPED_BASE)
    return _inspect_id(api, BOOTSTRAPPED_BASE)


def bootstrap_base(api: APIClient, name: str) -> None:
    if not shutil.which(_MMDEBSTRAP[0]):
        raise HitchError(
            Code.BUILD_FAILED,
            "Making a base image without a registry needs mmdebstrap, which is not installed.",
            f"Run `sudo apt-get install mmdebstrap uidmap`, or set {BASE_VARIABLE} to a Debian 13 "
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


def pull_image(api: APIClient, name: str) -> str | None:
    note(f"Pulling {name}")
    try:
        problems = [e["error"] for e in api.pull(name, stream=True, decode=True) if "error" in e]
    except (APIError, RequestException) as error:
        problems = [getattr(error, "explanation", error)]
    if not problems:
        return image_id(api, name)
    note(f"warning: {name} cannot be pulled: {problems[0]}")
    return None


def image_id(api: APIClient, name: str) -> str | None:
    try:
        return _inspect_id(api, name)
    except ImageNotFound:
        return None


def _inspect_id(api: APIClient, name: str) -> str:
    return str(api.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]


def _ensure_image(api: APIClient, recipe: ImageRecipe, base_id: str) -> str:
    tag = recipe.tag(base_id)
    if not image_id(api, tag):
        build_image(api, recipe, base_id, BuildNetwork.of_host())
    return tag


def build_image(api: APIClient, recipe: ImageRecipe, base_id: str, network: BuildNetwork) -> None:
    tag = recipe.tag(base_id)
    note(f"Building {tag}")
    credentials = "yes" if network.has_credentials else "no"
    try:
        events = api.build(
            fileobj=io.BytesIO(recipe.context(network.files())),
            custom_context=True,
            dockerfile=recipe.dockerfile,
            target=recipe.target,
            tag=tag,
            buildargs={"BASE": base_id, "CREDENTIALS": credentials, **network.proxies},
            network_mode=network.mode,
            rm=True,
            forcerm=True,
            decode=True,
        )
        _follow_build(recipe.name, events)
    finally:
        if network.has_credentials:
            _drop_stages_with_credentials(api)


def _follow_build(name: str, events: Iterable[dict[str, Any]]) -> None:
    recent: deque[str] = deque(maxlen=30)
    for event in events:
        if "error" in event:
            note(*recent)
            if unknown := sorted(set(_UNKNOWN_PACKAGE.findall("\n".join(recent)))):
                message = (
                    f"Debian has no package {', '.join(unknown)}, or its list was not fetched."
                )
                raise HitchError(Code.BUILD_FAILED, message, "Check the name, and the log above.")
            raise HitchError(
                Code.BUILD_FAILED,
                f"The {name} image could not be built; the end of its log is above.",
                "A build needs Debian's archive and a Python index. Behind a proxy, set "
                "HTTP_PROXY, HTTPS_PROXY, PIP_INDEX_URL or SSL_CERT_FILE as for pip.",
            )
        for line in _output_lines(event.get("stream", "")):
            recent.append(line)
            if line.startswith(_PROGRESS_PREFIXES):
                note(f"  {' '.join(line.split())[:96]}")


def _output_lines(output: str) -> list[str]:
    # The engine colours stderr red.
    plain = output.replace("\x1b[91m", "").replace("\x1b[0m", "")
    return [line for line in plain.splitlines() if line.strip()]


def _drop_stages_with_credentials(api: APIClient) -> None:
    """Removes the cached build stages that held credentials. No final image holds them."""
    # This fails while another prune runs. The next build removes whatever is left.
    with suppress(APIError):
        api.prune_images({"dangling": True, "label": _HELD_CREDENTIALS})  # type: ignore[no-untyped-call]
