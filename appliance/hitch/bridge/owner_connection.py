"""The owner's route for the way in from outside, and for who last came through it."""

from typing import Any

from fastapi import APIRouter

from hitch.auth.addresses import Addresses
from hitch.auth.authority import Authority
from hitch.bridge.arrivals import Arrivals
from hitch.bridge.cloudflared import Cloudflared
from hitch.settings import Tunnel


def router(
    authority: Authority,
    addresses: Addresses,
    arrivals: Arrivals,
    tunnel: Tunnel | None,
    cloudflared: Cloudflared | None,
) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def notice_revocation() -> None:
        if not authority.summary().grants:
            arrivals.lapse()

    # `hitch off` revokes and stops. What pairs after this start is no proof of the old connection.
    notice_revocation()

    @routes.get("/connection")
    def connection(ask_tunnel: bool = False) -> dict[str, Any]:
        """A tunnel with no container is not asked: looking up its name can take seconds."""
        is_ready = bool(ask_tunnel and cloudflared and cloudflared.is_ready())
        notice_revocation()
        return {
            "tunnel": tunnel,
            "tunnelReady": is_ready,
            "publicUrl": addresses.public.resource if addresses.public else None,
            "lastCall": arrivals.last,
        }

    return routes
