"""The owner's acts: pinning a conversation, and releasing one."""

import hashlib
import time
from contextlib import closing
from pathlib import Path

from hitch.browser import addresses
from hitch.browser.messages import Message
from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch_cli.agents import known, running
from hitch_cli.browser.driver import Driver
from hitch_cli.control.c2c import wording
from hitch_cli.control.c2c.notation import PREFIX, State
from hitch_cli.control.place import Place
from hitch_cli.dispatch import launching, permission, whereabouts
from hitch_cli.dispatch.claims import Claim, Claims
from hitch_cli.dispatch.delivery import key
from hitch_cli.dispatch.life import CLOSING_SECONDS, Dispatcher
from hitch_cli.dispatch.pins import Pin, Pins
from hitch_cli.dispatch.runs import require_installed
from hitch_cli.instance import Instance

# For reports, which say nothing of a command's words.
_CUSTOM = "custom"


def folder(instance: Instance, named: str | None) -> Path:
    """Unless one is named: this one if it is served, else the workspace that a mention gets."""
    config, here = instance.config(), Path(named or ".").expanduser().resolve()
    if not here.is_dir():
        raise HitchError(Code.NOT_FOUND, f"{here} is not a folder.", "See `hitch workspace list`.")
    if named or not config.roots or any(map(here.is_relative_to, config.roots)):
        return here
    if len(config.roots) > 1 and config.dispatch_root not in config.roots:
        message = f"hitch serves {len(config.roots)} workspaces."
        raise HitchError(Code.AMBIGUOUS_WORKSPACE, message, "Choose one with -w DIR.")
    return Path(whereabouts.chosen(config, ""))


def harness(named: str | None, command: str | None, folder: Path) -> str:
    if command is not None:
        if named:
            message = "--command takes the place of --harness."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Give one of them.")
        running.program(launching.custom(command, folder, "prompt"))
        return _CUSTOM
    agents = known.named([named]) if named else known.every()
    agent = next((each for each in agents if each.program), agents[0])
    require_installed(agent.name)
    return agent.name


def pin(instance: Instance, driver: Driver, wanted: Pin) -> str:
    """In place of any other, and only once ChatGPT has the rules. Gives the marker."""
    permission.require_on(instance.config())
    place = Place.find(instance, Path(wanted.folder))
    place.folder.require(Tier.WRITE)
    marker = place.config.dispatch_marker
    look = driver.open(key(wanted.url), wanted.url, reload=True)
    if look.condition.needs_person:
        message = f"hitch could not read the conversation. The page shows: {look.condition}."
        raise HitchError(Code.DISPATCH_UNVERIFIED, message, "See `hitch login`.")
    earlier = tuple(turn.id for turn in look.turns if turn.role == "user")
    if not earlier:
        message = "The conversation shows no message."
        raise HitchError(Code.DISPATCH_UNVERIFIED, message, "Run `hitch doctor --control-plane`.")
    text = f"{PREFIX}\nSTATE: {State.FOLLOW}\n\n{wording.follow_rules(marker, place.workspace.id)}"
    # So it is sent again only if the marker or the workspace is another.
    rules = hashlib.sha256(text.encode()).hexdigest()
    driver.send(key(wanted.url), Message(id=f"follow {wanted.conversation_id} {rules}", text=text))
    Pins(instance).save(wanted.model_copy(update={"earlier": earlier}))
    return marker


def unpin(instance: Instance) -> str | None:
    """The address that was pinned, if it can be read."""
    pins = Pins(instance)
    try:
        pinned = pins.current()
    except HitchError:
        pinned = None
    pins.clear()
    return pinned.url if pinned else None


def release(instance: Instance, url: str) -> tuple[bool, Claim | None]:
    """Whether it was pinned, and the claim that it had. Returns once its agent has gone."""
    # First, or a directive that is waiting would take the agent's place.
    if was_pinned := Pins(instance).of(addresses.identity(url)) is not None:
        unpin(instance)
    with closing(Claims(instance)) as claims:
        claim, deadline = claims.ask_to_stop(url), time.monotonic() + CLOSING_SECONDS
        # A dispatcher that has gone took its agents along, and the next one frees their claims.
        while claim and claims.active(url) and Dispatcher(instance).is_running():
            if time.monotonic() > deadline:
                message = f"{claim.agent} has been told to stop, and has not yet."
                raise HitchError(Code.BUSY, message, "See `hitch dispatch status`.")
            time.sleep(0.05)
    return was_pinned, claim
