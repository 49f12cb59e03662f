"""The browser's container on the engine: starting it when it is needed, and stopping it."""

import hashlib
import hmac
import time
from contextlib import AbstractContextManager, suppress

from docker.errors import APIError, NotFound

from hitch.containers.browser import ROLE, browser_spec, profile_volume
from hitch_cli import converge, engine
from hitch_cli.browser import consent
from hitch_cli.images import build
from hitch_cli.instance import Instance
from hitch_cli.stack import STOP_SECONDS, Service, Stack


def token(instance: Instance) -> str:
    """Derived, so that a browser that has been broken into learns nothing that opens the bridge."""
    if not instance.token():
        with instance.lock(quiet=True):
            instance.token_sha256()
    return hmac.digest(instance.token().encode(), b"hitch browser 1", "sha256").hex()


def running(stack: Stack) -> Service | None:
    found = stack.service(ROLE)
    return found if found and found.is_running else None


def ensure(stack: Stack, site: str) -> None:
    """Starts it, in place of any that was made from another image or specification."""
    api, instance = stack.api, stack.instance
    # A lock of its own: a build takes minutes, and `hitch stop` must not wait for it.
    with instance.lock(quiet=True, name="browser-image.lock"):
        image = build.browser(api)
    token_sha256 = hashlib.sha256(token(instance).encode()).hexdigest()
    spec = browser_spec(instance.id, image, engine.seat(api).user, site, token_sha256)
    with _lock(stack):
        # Again, under the lock, so that nothing starts once `hitch browser disable` has returned.
        consent.require(instance)
        deadline = time.monotonic() + STOP_SECONDS
        while not converge.is_serving(stack.service(ROLE), spec):
            try:
                converge.provide(api, spec)
                api.start(converge.stopped_container(stack, spec))
                return
            except APIError as error:
                # The last one is on its way out, and still has the name.
                if error.status_code not in (404, 409) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def stop(stack: Stack) -> None:
    """Gently, so that Chromium writes its cookies. The container stays, for its log."""
    with _lock(stack):
        if found := running(stack):
            stack.api.stop(found.id, STOP_SECONDS)


def has_profile(stack: Stack) -> bool:
    return profile_volume(stack.instance.id) in stack.volumes()


def remove_profile(stack: Stack) -> None:
    with _lock(stack), suppress(NotFound):
        if found := stack.service(ROLE):
            stack.api.remove_container(found.id, force=True)
        stack.api.remove_volume(profile_volume(stack.instance.id))


def _lock(stack: Stack) -> AbstractContextManager[None]:
    """Not the instance's own, which `hitch up` may hold for minutes."""
    return stack.instance.lock(quiet=True, name=consent.LOCK)
