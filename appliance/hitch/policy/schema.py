"""Defines a policy's keys. The docstrings and descriptions go into the JSON schema for editors."""

import re
import ssl
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hitch.policy.patterns import at_any_depth
from hitch.policy.spelling import check_pattern, check_restriction

IMAGE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,254}$"
_HOST = r"^[a-z0-9][a-z0-9.-]{0,252}(:[0-9]{1,5})?$"
# It may hold no login, since whoever can inspect the containers can read the policy.
_PROXY = r"^https?://[A-Za-z0-9][A-Za-z0-9.-]{0,252}(:[0-9]{1,5})?/?$"
_NAME_PATTERN = r"^[A-Za-z0-9*][A-Za-z0-9._:/@*-]{0,254}$"
_HOSTNAME = r"^[a-z0-9][a-z0-9.-]{0,252}$"
_HOSTNAME_PATTERN = r"^[a-z0-9*][a-z0-9.*-]{0,252}$"
_HOST_PATTERN = r"^[a-z0-9*][a-z0-9.*-]{0,252}(:[0-9]{1,5})?$"
_RUNTIME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
# With a hyphen at the end, apt would remove the package.
DEBIAN_PACKAGE = r"^[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]$"
_KUBERNETES_NAME = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"
_NODE_LABEL = r"^([a-z0-9.-]{1,253}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
_NODE_LABEL_VALUE = r"^[A-Za-z0-9._-]{0,63}$"
_REGISTRY = r"^([a-z0-9-]+(\.[a-z0-9-]+)+(:[0-9]+)?|[a-z0-9-]+:[0-9]+)(/[a-z0-9][a-z0-9._-]*)*$"
_WORD_PATTERN = r"^[a-z0-9*][a-z0-9+.*_-]{0,99}$"


class Tier(StrEnum):
    READONLY = "readonly"
    WRITE = "write"
    WRITE_EXEC = "write-exec"

    def allows(self, needed: "Tier") -> bool:
        order = list(Tier)
        return order.index(self) >= order.index(needed)

    def narrowed(self, other: "Tier | None") -> "Tier":
        """Returns the lower of the two tiers."""
        return other if other and self.allows(other) else self


class Decision(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Toolset(StrEnum):
    # Handoff's tools are listed directly. The other toolsets are reached through one gateway tool.
    HANDOFF = "handoff"
    CONTEXT = "context"
    SKILLS = "skills"
    MEMORY = "memory"
    TODO = "todo"
    FLOW = "flow"
    PYTHON = "python"
    PREVIEW = "preview"
    THINK = "think"
    MACHINES = "machines"
    DESKTOP = "desktop"
    CODEX = "codex"


class PolicySection(BaseModel):
    # A misspelt key must stop the start, not quietly leave a default in force.
    model_config = ConfigDict(frozen=True, extra="forbid")


def _check_folder_pattern(pattern: str) -> str:
    if not pattern.strip() or pattern.lstrip().startswith(("!", "#")):
        raise ValueError("expected a pattern for folders, with no ! or # in front")
    at_any_depth(check_restriction(pattern))
    return check_restriction(pattern)


Globs = tuple[Annotated[str, AfterValidator(check_pattern)], ...]
Restrictions = tuple[Annotated[str, AfterValidator(check_restriction)], ...]
WorkspaceRoot = Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)]
RelativePaths = tuple[Annotated[str, Field(pattern=r"^[^/\x00\n][^\x00\n]*$")], ...]
PermittedNames = tuple[Annotated[str, Field(pattern=_WORD_PATTERN)], ...] | None
HostFolders = tuple[Annotated[str, Field(pattern=r"^(/|~/)[^\x00]*$", max_length=4096)], ...]


class Paths(PolicySection):
    """Lists in .gitignore syntax, matched without regard to case."""

    deny: Restrictions = Field((), description="Absent for every tool and command.")
    deny_in_home: Restrictions = Field(
        (), description="Also denied, relative to the home directory."
    )
    deny_if_ignored: Restrictions = Field(
        (), description="Small files that are denied when git ignores them."
    )
    allow: Globs = Field((), description="Lifts those three lists, but never a team's.")
    allow_in: dict[WorkspaceRoot, Globs] = Field(
        default_factory=dict, description="As `allow`, in the workspace with this root only."
    )
    allow_committed_in: dict[WorkspaceRoot, RelativePaths] = Field(
        default_factory=dict,
        description="By a workspace's root: files allowed while they have the committed content.",
    )
    protect: Restrictions = Field(
        (), description="A write waits for the owner, as for each dot entry that no `!` lists."
    )
    caches: Globs = Field((), description="Build output, even where no .gitignore says so.")


def check_registry(name: str) -> str:
    # Without a dot or a port, an engine would take the host for an account at its default registry.
    if not re.fullmatch(_REGISTRY, name):
        raise ValueError(
            "expected a host with a dot or a port, and perhaps a path, in lower case and with no "
            "https://, as in registry.example.com/team"
        )
    return name


class KubernetesPolicy(PolicySection):
    """The cluster for `backend: kubernetes`."""

    context: str | None = Field(
        None, min_length=1, max_length=253, description="In your kubeconfig. Default: the current."
    )
    namespace: str = Field("hitch", pattern=_KUBERNETES_NAME, description="Where the pods run.")
    registry: Annotated[str, Field(max_length=200), AfterValidator(check_registry)] | None = Field(
        None, description="Where the nodes get hitch's images."
    )
    runtime_class: str | None = Field(
        None, pattern=_HOSTNAME, description="The pods' RuntimeClass, such as gvisor."
    )
    node_selector: dict[
        Annotated[str, Field(pattern=_NODE_LABEL)], Annotated[str, Field(pattern=_NODE_LABEL_VALUE)]
    ] = Field(default_factory=dict, max_length=20, description="The labels that a node must have.")


class SandboxPolicy(PolicySection):
    """Where commands run, and their limits."""

    backend: Literal["local", "kubernetes"] = Field(
        "local", description="Whether commands run on this machine, or in a cluster's pods."
    )
    kubernetes: KubernetesPolicy = KubernetesPolicy()
    requires_engine: bool = Field(False, description="Refuses to run without a container engine.")
    runtime: str | None = Field(
        None, pattern=_RUNTIME, description="The engine's runtime for commands, such as runsc."
    )
    view: Literal["auto", "overlay", "copy"] = Field(
        "auto", description="A command always gets a copy. `overlay` acts as `requires_engine`."
    )
    memory_mb: int = Field(ge=32, description="Memory of one command, with its scratch space.")
    cpus: float = Field(ge=0.1, allow_inf_nan=False, description="Processors of one command.")
    processes: int = Field(ge=16, description="Processes and threads of one command.")
    scratch_mb: int = Field(ge=1, description="Each of /tmp, /dev/shm and the home directory.")
    file_mb: int = Field(ge=1, description="The size of one file.")
    disk_mb: int = Field(ge=1, description="All that one command writes into its project.")
    project_mb: int = Field(ge=1, description="The permitted files that are copied for commands.")
    waiting: int = Field(ge=0, le=16, description="Containers kept ready for each working copy.")
    running: int = Field(ge=1, le=64, description="Commands at once.")
    queued: int = Field(ge=0, le=256, description="Commands that may wait for their turn.")
    image: str | None = Field(None, pattern=IMAGE_NAME, description="The image for commands.")
    images: tuple[Annotated[str, Field(pattern=_NAME_PATTERN)], ...] | None = Field(
        None, description="The only images permitted. `default` is hitch's own; * is a wildcard."
    )
    dockerfile: str | None = Field(
        None, min_length=1, max_length=4096, description="Builds the image for commands."
    )
    packages: tuple[Annotated[str, Field(pattern=DEBIAN_PACKAGE)], ...] = Field(
        (), max_length=200, description="Debian packages to add to hitch's own image."
    )
    allowed_packages: PermittedNames = Field(
        None, description="The only Debian packages that a project may add; * is a wildcard."
    )
    allowed_toolchains: PermittedNames = Field(
        None, description="The only toolchains that a project may install, by name."
    )
    allowed_services: PermittedNames = Field(
        None, description="The only services that a project may run, by name."
    )
    build_network: Literal["host", "bridge"] = Field(
        "host", description="The network of the proxy through which `hitch env build` fetches."
    )

    @property
    def own_image(self) -> str:
        """Returns the image or Dockerfile that the owner chose, or "" for hitch's own."""
        return self.image or self.dockerfile or ""

    @model_validator(mode="after")
    def _has_one_image(self) -> Self:
        if self.image and (self.dockerfile or self.packages):
            raise ValueError(
                "`image` is used as it is, so neither `dockerfile` nor `packages` fits"
            )
        return self


def _check_certificates(pem: str) -> str:
    if "PRIVATE KEY" in pem:
        raise ValueError("give certificates only, and no key")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError("expected the text of certificates, in PEM form") from None
    return pem


class OAuthPolicy(PolicySection):
    """Which clients may connect, and how their metadata documents are fetched."""

    redirect_hosts: tuple[Annotated[str, Field(pattern=_HOSTNAME)], ...] | None = Field(
        None, description="The only hosts that a client's redirect URIs may name."
    )
    metadata_hosts: tuple[Annotated[str, Field(pattern=_HOST)], ...] = Field(
        ("chatgpt.com",), description="Where a client's document may be fetched from."
    )
    metadata_proxy: str | None = Field(None, pattern=_PROXY, description="The proxy for that.")
    metadata_ca: (
        Annotated[str, Field(max_length=16384), AfterValidator(_check_certificates)] | None
    ) = Field(None, description="Certificates to trust for that, in PEM form.")


class ImportPolicy(PolicySection):
    """What `import_file` may download."""

    # No Azure host: anyone can register a free name under blob.core.windows.net, and read its logs.
    hosts: tuple[Annotated[str, Field(pattern=_HOST_PATTERN)], ...] = Field(
        ("files.oaiusercontent.com", "sdmntpr*.oaiusercontent.com"),
        description="The only hosts; * is a wildcard. Each can be sent what the model has read.",
    )
    file_mb: int = Field(25, ge=1, le=100, description="The size of one file.")


class TunnelPolicy(PolicySection):
    """The ways in from outside this machine."""

    kinds: tuple[Literal["quick", "named", "ngrok", "proxy"], ...] | None = Field(
        None, description="The only kinds permitted. `proxy` is `hitch up --public-url`."
    )
    hosts: tuple[Annotated[str, Field(pattern=_HOSTNAME_PATTERN)], ...] | None = Field(
        None, description="The only public hostnames permitted; * is a wildcard."
    )


class BrowserPolicy(PolicySection):
    """Control of ChatGPT's page by local agents."""

    allowed: bool = Field(True, description="Whether the owner may turn browser control on.")
    attach_from: HostFolders = Field(
        (), description="Folders whose files may be attached, beside the agent's own workspace."
    )


class DispatchPolicy(PolicySection):
    """Starting local agents, by a mention or from a plan."""

    allowed: bool = Field(True, description="Whether the owner may let local agents be started.")
    minutes: float = Field(60, gt=0, le=24 * 60, description="How long one may run.")


class SkillsPolicy(PolicySection):
    """The `skills` toolset."""

    folders: HostFolders = Field(
        (), max_length=20, description="Folders of skills that the model may read."
    )


class PolicyKeys(PolicySection):
    """Lists the keys of a policy file. Each has a merge rule in `ceiling.py`."""

    version: Literal[1] = Field(1, description="The file's format.")
    mode: Tier = Field(description="The tier: what the model may do at most.")
    workspaces: dict[Annotated[str, AfterValidator(_check_folder_pattern)], Tier] = Field(
        default_factory=dict, description="A lower tier for the folders that a pattern matches."
    )
    drafts: Literal["optional", "required"] = Field(
        "optional", description="With `required`, a client writes only in a draft."
    )
    paths: Paths
    sandbox: SandboxPolicy
    oauth: OAuthPolicy = OAuthPolicy()
    imports: ImportPolicy = ImportPolicy()
    tunnels: TunnelPolicy = TunnelPolicy()
    browser: BrowserPolicy = BrowserPolicy()
    dispatch: DispatchPolicy = DispatchPolicy()
    skills: SkillsPolicy = SkillsPolicy()
    toolsets: tuple[Toolset, ...] = Field((), description="Sets of tools to add.")
    tools: dict[str, Decision] = Field(
        default_factory=dict, description="By a tool's name: allow, ask the owner, or deny."
    )


class Policy(PolicyKeys):
    # The lists of each ceiling. Kept apart, so that no `!` or `allow` of another file reaches them.
    team_paths: tuple[Paths, ...] = ()

    def decision(self, tool: str) -> Decision:
        return self.tools.get(tool, Decision.ALLOW)
