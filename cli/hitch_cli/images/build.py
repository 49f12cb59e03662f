"""Builds the images that the engine does not have yet."""

import io
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from docker import APIClient
from docker.errors import APIError

from hitch.errors import Code, HitchError
from hitch_cli.images import base, recipe
from hitch_cli.images.network import BuildNetwork
from hitch_cli.images.recipe import Recipe
from hitch_cli.terminal import note

# The lines of a build's output that show it moving.
_MILESTONES = ("Step ", "Fetched ", "Successfully installed")
_HELD_CREDENTIALS = "dev.hitch.credentials=yes"


@dataclass(frozen=True)
class Images:
    appliance: str
    sandbox: str


def ensure(api: APIClient, bootstrap: bool = False) -> Images:
    base_id = base.bootstrapped_id(api) if bootstrap else base.base_id(api)
    return Images(
        _ensure(api, recipe.appliance(), base_id), _ensure(api, recipe.sandbox(), base_id)
    )


def browser(api: APIClient) -> str:
    """Apart from the others, since it is large and many owners never need it."""
    return _ensure(api, recipe.browser(), base.base_id(api))


def preview(api: APIClient) -> str | None:
    """The browser's image. Everything but previews works without it, so a failure stops nothing."""
    try:
        return browser(api)
    except HitchError as error:
        note(f"warning: previews are off until `hitch up` can build their image. {error.hint}")
        return None


def _ensure(api: APIClient, wanted: Recipe, base_id: str) -> str:
    tag = wanted.tag(base_id)
    if not base.image_id(api, tag):
        build(api, wanted, base_id, BuildNetwork.of_host())
    return tag


def build(api: APIClient, wanted: Recipe, base_id: str, network: BuildNetwork) -> None:
    tag = wanted.tag(base_id)
    note(f"Building {tag}")
    credentials = "yes" if network.has_credentials else "no"
    try:
        events = api.build(
            fileobj=io.BytesIO(wanted.context(network.files())),
            custom_context=True,
            dockerfile=wanted.dockerfile,
            target=wanted.target,
            tag=tag,
            buildargs={"BASE": base_id, "CREDENTIALS": credentials, **network.proxies},
            network_mode=network.mode,
            rm=True,
            forcerm=True,
            decode=True,
        )
        _follow(wanted.name, events)
    finally:
        if network.has_credentials:
            _drop_stages_with_credentials(api)


def _follow(name: str, events: Iterable[dict[str, Any]]) -> None:
    recent: deque[str] = deque(maxlen=30)
    for event in events:
        if "error" in event:
            note(*recent)
            raise HitchError(
                Code.BUILD_FAILED,
                f"The {name} image could not be built; the end of its log is above.",
                "A build needs Debian's archive and a Python index. Behind a proxy, set "
                "HTTP_PROXY, HTTPS_PROXY, PIP_INDEX_URL or SSL_CERT_FILE as for pip.",
            )
        for line in _lines(event.get("stream", "")):
            recent.append(line)
            if line.startswith(_MILESTONES):
                note(f"  {' '.join(line.split())[:96]}")


def _lines(output: str) -> list[str]:
    # The engine paints stderr red.
    plain = output.replace("\x1b[91m", "").replace("\x1b[0m", "")
    return [line for line in plain.splitlines() if line.strip()]


def _drop_stages_with_credentials(api: APIClient) -> None:
    """No image holds them, but the engine would keep the stage that did as a cache."""
    # Only one prune runs at a time, and the next build's takes what this one leaves.
    with suppress(APIError):
        api.prune_images({"dangling": True, "label": _HELD_CREDENTIALS})  # type: ignore[no-untyped-call]
