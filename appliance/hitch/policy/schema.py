"""The shape of a policy."""

import ssl
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hitch.policy.patterns import checked

IMAGE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,254}$"
_HOST = r"^[a-z0-9][a-z0-9.-]{0,252}(:[0-9]{1,5})?$"
# With no login, since whoever can inspect the containers can read the policy.
_PROXY = r"^https?://[A-Za-z0-9][A-Za-z0-9.-]{0,252}(:[0-9]{1,5})?/?$"
_DEBIAN_PACKAGE = r"^[a-z0-9][a-z0-9+.-]{1,99}$"


class Tier(StrEnum):
    READONLY = "readonly"
    WRITE = "write"
    WRITE_EXEC = "write-exec"

    def allows(self, needed: "Tier") -> bool:
        order = list(Tier)
        return order.index(self) >= order.index(needed)

    def narrowed(self, other: "Tier | None") -> "Tier":
        return other if other and self.allows(other) else self


class View(StrEnum):
    OVERLAY = "overlay"
    COPY = "copy"


class Decision(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Toolset(StrEnum):
    HANDOFF = "handoff"


class Section(BaseModel):
    # A misspelt key must stop the start, not quietly leave a default in force.
    model_config = ConfigDict(frozen=True, extra="forbid")


Globs = tuple[Annotated[str, AfterValidator(checked)], ...]


class Paths(Section):
    """Lists in .gitignore syntax, matched without regard to case."""

    deny: Globs = ()
    deny_in_home: Globs = ()
    allow: Globs = ()
    protect: Globs = ()
    caches: Globs = ()


class SandboxPolicy(Section):
    requires_engine: bool = False
    view: Literal["auto", "overlay", "copy"] = "auto"
    memory_mb: int = Field(ge=32)
    cpus: float = Field(ge=0.1, allow_inf_nan=False)
    processes: int = Field(ge=16)
    scratch_mb: int = Field(ge=1)
    file_mb: int = Field(ge=1)
    disk_mb: int = Field(ge=1)
    waiting: int = Field(ge=0, le=16)
    running: int = Field(ge=1, le=64)
    queued: int = Field(ge=0, le=256)
    image: str | None = Field(None, pattern=IMAGE_NAME)
    dockerfile: str | None = Field(None, min_length=1, max_length=4096)
    packages: tuple[Annotated[str, Field(pattern=_DEBIAN_PACKAGE)], ...] = Field((), max_length=200)
    build_network: Literal["host", "bridge"] = "host"

    @property
    def own_image(self) -> str:
        """Empty unless the owner chose one."""
        return self.image or self.dockerfile or ""

    @model_validator(mode="after")
    def _has_one_image(self) -> Self:
        if self.image and (self.dockerfile or self.packages):
            raise ValueError(
                "`image` is used as it is, so neither `dockerfile` nor `packages` fits"
            )
        return self


def _certificates(pem: str) -> str:
    if "PRIVATE KEY" in pem:
        raise ValueError("give certificates only, and no key")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError("expected the text of certificates, in PEM form") from None
    return pem


class OAuthPolicy(Section):
    """Where a client ID metadata document may be fetched from, and by what way."""

    metadata_hosts: tuple[Annotated[str, Field(pattern=_HOST)], ...] = ("chatgpt.com",)
    metadata_proxy: str | None = Field(None, pattern=_PROXY)
    metadata_ca: Annotated[str, Field(max_length=16384), AfterValidator(_certificates)] | None = (
        None
    )


class BrowserPolicy(Section):
    # Whether the owner may turn browser control on.
    allowed: bool = True
    # Folders whose files may be attached to a message, beside the agent's own workspace.
    attach_from: tuple[Annotated[str, Field(pattern=r"^(/|~/)", max_length=4096)], ...] = ()


class DispatchPolicy(Section):
    # Whether the owner may let local agents be started, by a mention or from a plan.
    allowed: bool = True
    minutes: float = Field(60, gt=0, le=24 * 60)


class Policy(Section):
    version: Literal[1] = 1
    mode: Tier
    paths: Paths
    sandbox: SandboxPolicy
    oauth: OAuthPolicy = OAuthPolicy()
    browser: BrowserPolicy = BrowserPolicy()
    dispatch: DispatchPolicy = DispatchPolicy()
    toolsets: tuple[Toolset, ...] = ()
    tools: dict[str, Decision] = Field(default_factory=dict)

    def decision(self, tool: str) -> Decision:
        return self.tools.get(tool, Decision.ALLOW)
