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
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker import APIClient, auth
from docker.errors import APIError, ImageNotFound
from requests import RequestException
from urllib3.exceptions import HTTPError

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
# After this long with none of them, any line is shown.
_QUIET_SECONDS = 10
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


def ensure_appliance_image(api: APIClient) -> str:
    return _ensure_image(api, appliance_recipe(), ensure_base(api))


def find_unbuilt(api: APIClient, recipe: ImageRecipe) -> str | None:
    """Returns the tag that the image will have, or None if it is built already."""
    tag = recipe.tag(ensure_base(api))
    return None if image_id(api, tag) else tag


def ensure_browser_image(api: APIClient) -> str:
    """Builds the browser's image only on demand: it is large, and many owners never need it."""
    return _ensure_image(api, browser_recipe(), ensure_base(api))


def ensure_toolchains_image(api: APIClient) -> str:
    files = _read_tree(BUNDLE / "images/toolchains", "images/toolchains")
    recipe = ImageRecipe("toolchains", "images/toolchains/Dockerfile", files)
    return _ensure_image(api, recipe, ensure_base(api))


def ensure_kubernetes_image(api: APIClient, appliance: str) -> str:
    files = _read_tree(BUNDLE / "images/kubernetes", "images/kubernetes")
    name = "images/kubernetes/Dockerfile"
    files[name] = files[name].replace(b"ARG APPLIANCE", f"ARG APPLIANCE={appliance}".encode())
    return _ensure_image(api, ImageRecipe("kubernetes", name, files), ensure_base(api))


def ensure_preview_image(api: APIClient) -> str | None:
    """Returns the browser's image, or None after a warning: only two toolsets need it."""
    try:
        return ensure_browser_image(api)
    except HitchError as error:
        off = "the desktop toolset and previews are off until `hitch up` can build their image"
        note(f"warning: {off}. {error.hint}")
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
        events = api.pull(name, stream=True, decode=True, auth_config=find_login(name))
        problems: list[object] = list(filter(None, map(read_error, events)))
    except (APIError, RequestException) as error:
        problems = [getattr(error, "explanation", error)]
    if not problems:
        return image_id(api, name)
    note(f"warning: {name} cannot be pulled: {problems[0]}")
    return None


def find_login(name: str) -> dict[str, Any]:
    """Returns the owner's login for an image's registry, or nothing."""
    with suppress(Exception):  # As in `_load_logins`.
        return auth.load_config().resolve_authconfig(auth.resolve_repository_name(name)[0]) or {}
    return {}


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
    network = network.adapt_to(api.info())
    credentials = "yes" if network.has_credentials else "no"
    # Only the owner's Dockerfile can name a registry. The SDK has no argument for a build's logins.
    logins = _load_logins() if recipe.name == "custom" else {}
    vars(api)["_auth_configs"] = auth.AuthConfig({"auths": {auth.INDEX_URL: {}} | logins})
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
    except HTTPError as error:
        message = f"The engine broke off the build of the {recipe.name} image."
        hint = "Check `docker info`, then try again. The finished steps are kept."
        raise HitchError(Code.BUILD_FAILED, message, hint) from error
    finally:
        if network.has_credentials:
            _drop_stages_with_credentials(api)


def _load_logins() -> dict[str, Any]:
    """Returns the registries' logins. Like `docker`, it skips a credential helper that fails."""
    config = auth.load_config()
    logins = dict(config.auths)
    helpers = [{"credHelpers": dict([pair])} for pair in config.cred_helpers.items()]
    for source in ({"credsStore": config.creds_store}, *helpers):
        # A helper can be missing, fail or print anything, and each raises another error.
        with suppress(Exception):
            found = auth.AuthConfig(source).get_all_credentials()  # type: ignore[no-untyped-call]
            logins |= {registry: login for registry, login in found.items() if login}
    return logins


def read_error(event: Mapping[str, Any]) -> str | None:
    """Returns the error in an event of a build or a pull. An engine may send only its detail."""
    if "error" not in event and "errorDetail" not in event:
        return None
    return str(event.get("error") or (event["errorDetail"] or {}).get("message") or "no message")


def _follow_build(name: str, events: Iterable[dict[str, Any]]) -> None:
    recent: deque[str] = deque(maxlen=30)
    shown_at = time.monotonic()
    for event in events:
        if problem := read_error(event):
            note(*recent, problem)
            if unknown := sorted(set(_UNKNOWN_PACKAGE.findall("\n".join(recent)))):
                message = (
                    f"Debian has no package {', '.join(unknown)}, or its list was not fetched."
                )
                raise HitchError(Code.BUILD_FAILED, message, "Check the name, and the log above.")
            raise HitchError(
                Code.BUILD_FAILED,
                f"The {name} image could not be built; the end of its log is above.",
                "A build needs Debian's archive and a Python index. Behind a proxy, set "
                "HTTP_PROXY, HTTPS_PROXY, PIP_INDEX_URL or SSL_CERT_FILE as for pip. A rootless "
                "engine may not reach one on 127.0.0.1: name this machine's own address instead.",
            )
        for line in _output_lines(event.get("stream", "")):
            recent.append(line)
            if line.startswith(_PROGRESS_PREFIXES) or time.monotonic() > shown_at + _QUIET_SECONDS:
                shown_at = time.monotonic()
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
