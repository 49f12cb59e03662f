"""Reads all the files and flags that make up the policy, and refuses a start that breaks it.

A ceiling lowers a setting where it can. The checks here are for choices that hitch cannot lower for
the owner: the tunnel, the image, the runtime and running with no engine.
"""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from hitch.common.errors import Code, HitchError
from hitch.policy import ceiling, load
from hitch.policy.ceiling import Ceiling, Clamp, is_listed
from hitch.policy.parsing import PolicyDocument
from hitch.policy.schema import Policy, SandboxPolicy, Tier, Toolset
from hitch.policy.settings import Tunnel
from hitch_cli.deploy.instance import InstanceConfig

_DEFAULT_IMAGE = "default"
_QUICK_HOSTS = "*.trycloudflare.com"


@dataclass(frozen=True)
class PolicySources:
    # The built-in files, then the owner's if there is one.
    documents: Sequence[PolicyDocument]
    mode: Tier | None
    home: Path
    ceilings: Sequence[Ceiling]
    policy: Policy
    clamps: Sequence[Clamp]

    @classmethod
    def of(cls, config: InstanceConfig) -> Self:
        choice, team = config.policy or load.DEFAULT, ceiling.ceiling_files(config.team_policy)
        return cls.read(choice, Path.home(), team, config.mode, config.toolsets)

    @classmethod
    def read(
        cls,
        choice: str,
        home: Path,
        team: Sequence[Path],
        mode: Tier | None = None,
        toolsets: Sequence[Toolset] = (),
    ) -> Self:
        ceilings, documents = [Ceiling.read(file) for file in team], load.read_documents(choice)
        own = load.load_owner_policy(documents, mode, home)
        for document in (*documents, *(each.document for each in ceilings)):
            _check_tools(document)
        # The flags are applied first, so that the ceilings limit them too.
        own = own.model_copy(update={"toolsets": tuple(sorted({*own.toolsets, *toolsets}))})
        return cls(documents, mode, home, ceilings, *ceiling.apply_ceilings(own, ceilings))

    def place(self, key: str) -> str:
        """Names every file and line that sets `key`."""
        documents = (*self.documents, *(each.document for each in self.ceilings))
        location = key.split(".")
        matching = (document for document in documents if document.get(*location) is not None)
        return " and ".join(
            f"{document.file}, line {document.line(location)}" for document in matching
        )


def check_public_access(
    sources: PolicySources, tunnel: Tunnel | None, public_url: str | None
) -> None:
    kind: str
    if public_url:
        kind, host = "proxy", urlsplit(public_url).hostname or ""
    elif tunnel:
        kind, host = tunnel.kind, tunnel.hostname or _QUICK_HOSTS
    else:
        return
    hint = "Choose a tunnel or a proxy that it lists, or `hitch up --no-tunnel`."
    _require_listed(sources, "tunnels.kinds", kind, hint)
    _require_listed(sources, "tunnels.hosts", host, hint)


def check_image(sources: PolicySources, sandbox: SandboxPolicy) -> None:
    """Refuses an image that the policy does not list. `sandbox` has `--image` applied already."""
    hint = "Name one that it lists, with `hitch up --image NAME` or as sandbox.image."
    if sandbox.dockerfile and sandbox.images is not None:
        raise _not_listed_error(sources, "sandbox.images", "sandbox.dockerfile", hint)
    _require_listed(sources, "sandbox.images", sandbox.image or _DEFAULT_IMAGE, hint)


def check_runtime(sources: PolicySources, present: Collection[str]) -> None:
    if (runtime := sources.policy.sandbox.runtime) and runtime not in present:
        raise HitchError(
            Code.ENGINE_UNAVAILABLE,
            f"The engine has no runtime {runtime} ({sources.place('sandbox.runtime')}). "
            f"It has {', '.join(sorted(present))}.",
            "Install it, and add it to the engine's `runtimes`. hitch never falls back to another.",
        )


def check_no_engine(sources: PolicySources) -> None:
    sandbox = sources.policy.sandbox
    needs = {
        "requires_engine": sandbox.requires_engine,
        "runtime": sandbox.runtime,
        "images": sandbox.images is not None,
        "view: overlay": sandbox.view == "overlay",
        "backend: kubernetes": sandbox.backend == "kubernetes",
    }
    for setting in filter(needs.get, needs):
        place = sources.place(f"sandbox.{setting.partition(':')[0]}")
        raise HitchError(
            Code.ENGINE_UNAVAILABLE,
            "This policy does not let hitch run without an engine: "
            f"it sets sandbox.{setting} ({place}).",
            "Install Docker if need be, and repeat this command with --docker.",
        )


def check_running_policy(sources: PolicySources, running: Policy) -> None:
    """Raises if a team's ceiling has become stricter than the running bridge's policy.

    Call it before work on the host that takes its limits from the bridge.
    """
    if ceiling.apply_ceilings(running, sources.ceilings)[0] != running:
        message = "The team's policy has changed since hitch started."
        raise HitchError(Code.POLICY_INVALID, message, "Run `hitch up`, then try again.")


def tool_names() -> list[str]:
    # Slow to import, and most policies name no tool.
    from hitch.tools.capabilities import GATEWAY_TOOLSETS, load_capabilities
    from hitch.tools.pipeline import TOOLS_BY_NAME

    return [*TOOLS_BY_NAME, *(tool.name for tool in load_capabilities(GATEWAY_TOOLSETS))]


def _check_tools(document: PolicyDocument) -> None:
    """Refuses an unknown tool name, since a misspelt `deny` would leave the tool allowed."""
    for name in document.get("tools") or ():
        if not _is_core_tool(name) and name not in (names := tool_names()):
            (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
            problem = f"unknown tool {name!r}; did you mean {nearest!r}?"
            raise document.invalid(["tools", name], problem)


def _is_core_tool(name: str) -> bool:
    """Checks the core tools alone, which avoids importing every toolset."""
    from hitch.tools.pipeline import TOOLS_BY_NAME

    return name in TOOLS_BY_NAME


def _require_listed(sources: PolicySources, key: str, name: str, hint: str) -> None:
    if not is_listed(name, ceiling.value_of(sources.policy, key)):
        raise _not_listed_error(sources, key, name, hint)


def _not_listed_error(sources: PolicySources, key: str, name: str, hint: str) -> HitchError:
    listed = ", ".join(ceiling.value_of(sources.policy, key)) or "nothing"
    message = f"Policy does not permit {name}: {key} lists {listed} ({sources.place(key)})."
    return HitchError(Code.POLICY_INVALID, message, hint)
