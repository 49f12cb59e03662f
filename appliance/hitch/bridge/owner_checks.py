"""What `hitch doctor` cannot see from outside."""

import threading
from typing import Any

from fastapi import APIRouter

from hitch.policy.schema import Policy
from hitch.sandbox.commands import Commands
from hitch.sandbox.probe import probe
from hitch.tools.parts import Parts


def router(commands: Commands, policy: Policy, parts: Parts) -> APIRouter:
    routes, one_at_a_time = APIRouter(prefix="/owner"), threading.Lock()

    @routes.get("/policy")
    def in_force() -> dict[str, Any]:
        return policy.model_dump(mode="json")

    @routes.get("/damage")
    def damage() -> dict[str, str]:
        return parts.damaged()

    @routes.post("/probe")
    def probe_again() -> dict[str, Any]:
        # One that has failed is tried again by `isolation` itself, on the same dummy files.
        with one_at_a_time:
            known = commands.isolation()
            return (probe(policy.sandbox) if known.ok else known).model_dump(mode="json")

    return routes
