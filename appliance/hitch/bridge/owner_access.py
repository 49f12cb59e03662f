"""The owner's routes for who may connect."""

from typing import Any

from fastapi import APIRouter

from hitch.auth.addresses import Addresses
from hitch.auth.authority import Authority
from hitch.auth.minting import Order


def router(authority: Authority, addresses: Addresses) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/pairing")
    def pairing() -> dict[str, Any]:
        return authority.new_pairing().model_dump()

    @routes.post("/token")
    def token(order: Order) -> dict[str, Any]:
        return authority.mint(order, addresses).model_dump()

    return routes
