"""Whether the owner has turned browser control on, and by which proxy it goes out."""

from typing import Literal

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch_cli.instance import Instance
from hitch_cli.policy.sources import Sources

NOTICE = (
    "Browser control lets programs on this machine send messages in your ChatGPT account and read",
    "the replies, through a browser that hitch drives. OpenAI's terms may restrict automated use",
    "of ChatGPT, and it is your account that is at risk. hitch does not disguise itself or work",
    "around a limit. Your login is kept in a volume, which whoever can use Docker can read.",
)
# Held while the consent or the container changes.
LOCK = "browser.lock"
_FILE = "browser.json"


class Consent(Value):
    version: Literal[1] = 1
    enabled: bool = False
    # Remembered, since agents start their servers with little of the owner's environment.
    proxy: str | None = Field(default=None, repr=False)


def given(instance: Instance) -> Consent:
    file = instance.folder / _FILE
    try:
        return Consent.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return Consent()
    except ValueError as error:
        raise HitchError(
            Code.STATE_UNREADABLE,
            f"{file} is damaged, or was written by a newer hitch.",
            "Remove it, and run `hitch browser enable` again.",
        ) from error


def record(instance: Instance, consent: Consent) -> None:
    with instance.lock(quiet=True, name=LOCK):
        instance.write(_FILE, consent.model_dump_json(indent=2) + "\n")


def require_allowed(instance: Instance) -> None:
    if not (sources := Sources.of(instance.config())).policy.browser.allowed:
        hint = f"See `browser.allowed` in {sources.place('browser.allowed')}."
        raise HitchError(Code.BROWSER_DISABLED, "The policy forbids browser control.", hint)


def require(instance: Instance) -> Consent:
    """Read anew at each call, so that a running agent obeys `hitch browser disable`."""
    require_allowed(instance)
    if not (consent := given(instance)).enabled:
        hint = "Only the owner may turn it on: ask them to run `hitch login`."
        raise HitchError(Code.BROWSER_DISABLED, "Browser control is off.", hint)
    return consent
