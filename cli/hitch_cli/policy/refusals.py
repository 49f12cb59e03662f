"""What stops a start, because no lesser choice could be made for the owner."""

from collections.abc import Collection
from urllib.parse import urlsplit

from hitch.errors import Code, HitchError
from hitch.policy import ceiling
from hitch.policy.narrowers import is_listed
from hitch.policy.schema import Policy, SandboxPolicy
from hitch.settings import Tunnel
from hitch_cli.policy.sources import Sources

_OWN_IMAGE = "default"
_QUICK_HOSTS = "*.trycloudflare.com"


def check_way_in(sources: Sources, tunnel: Tunnel | None, public_url: str | None) -> None:
    kind: str
    if public_url:
        kind, host = "proxy", urlsplit(public_url).hostname or ""
    elif tunnel:
        kind, host = tunnel.kind, tunnel.hostname or _QUICK_HOSTS
    else:
        return
    hint = "Choose a way in that it lists, or `hitch up --no-tunnel`."
    _require(sources, "tunnels.kinds", kind, hint)
    _require(sources, "tunnels.hosts", host, hint)


def check_image(sources: Sources, sandbox: SandboxPolicy) -> None:
    """`sandbox` is settled: it has the image of `--image`."""
    hint = "Name one that it lists, with `hitch up --image NAME` or as sandbox.image."
    if sandbox.dockerfile and sandbox.images is not None:
        raise _refusal(sources, "sandbox.images", "sandbox.dockerfile", hint)
    _require(sources, "sandbox.images", sandbox.image or _OWN_IMAGE, hint)


def check_runtime(sources: Sources, present: Collection[str]) -> None:
    if (runtime := sources.policy.sandbox.runtime) and runtime not in present:
        raise HitchError(
            Code.ENGINE_UNAVAILABLE,
            f"The engine has no runtime {runtime} ({sources.place('sandbox.runtime')}). "
            f"It has {', '.join(sorted(present))}.",
            "Install it, and add it to the engine's `runtimes`. hitch never falls back to another.",
        )


def check_no_engine(sources: Sources) -> None:
    sandbox = sources.policy.sandbox
    needs = {
        "requires_engine": sandbox.requires_engine,
        "runtime": sandbox.runtime,
        "images": sandbox.images is not None,
        "view: overlay": sandbox.view == "overlay",
    }
    for setting in filter(needs.get, needs):
        place = sources.place(f"sandbox.{setting.partition(':')[0]}")
        raise HitchError(
            Code.ENGINE_UNAVAILABLE,
            "This policy does not let hitch run without an engine: "
            f"it sets sandbox.{setting} ({place}).",
            "Install Docker if need be, and repeat this command with --docker.",
        )


def check_in_force(sources: Sources, in_force: Policy) -> None:
    """For work that takes its limits from a bridge, which may be older than the ceiling."""
    if ceiling.under(in_force, sources.ceilings)[0] != in_force:
        message = "The team's policy has changed since hitch started."
        raise HitchError(Code.POLICY_INVALID, message, "Run `hitch up`, then try again.")


def _require(sources: Sources, key: str, name: str, hint: str) -> None:
    if not is_listed(name, ceiling.value_of(sources.policy, key)):
        raise _refusal(sources, key, name, hint)


def _refusal(sources: Sources, key: str, name: str, hint: str) -> HitchError:
    listed = ", ".join(ceiling.value_of(sources.policy, key)) or "nothing"
    message = f"Policy does not permit {name}: {key} lists {listed} ({sources.place(key)})."
    return HitchError(Code.POLICY_INVALID, message, hint)
