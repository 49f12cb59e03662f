"""The image that holds cloudflared or ngrok."""

import os

from docker import APIClient

from hitch.containers.tunnel import default_image
from hitch.errors import Code, HitchError
from hitch.settings import Tunnel
from hitch_cli.images import base

VARIABLE = "HITCH_TUNNEL_IMAGE"


def image(tunnel: Tunnel) -> str:
    return os.environ.get(VARIABLE) or default_image(tunnel)


def provide(api: APIClient, tunnel: Tunnel) -> str:
    name = image(tunnel)
    if base.image_id(api, name) or (_may_pull(api) and base.pulled(api, name)):
        return name
    raise missing(tunnel)


def missing(tunnel: Tunnel) -> HitchError:
    return HitchError(
        Code.TUNNEL_FAILED,
        f"The engine does not have the image {image(tunnel)}.",
        f"Run `docker pull {image(tunnel)}`, or set {VARIABLE} to an image that the engine has. "
        "Then run `hitch up`.",
    )


def _may_pull(api: APIClient) -> bool:
    """An image that the owner names is theirs to bring. A bootstrapped base means no registry."""
    return not os.environ.get(VARIABLE) and not base.image_id(api, base.BOOTSTRAPPED)
