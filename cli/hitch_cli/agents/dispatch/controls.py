"""Turns dispatch on and off, and reports its status. Only the owner's own commands call this."""

from collections.abc import Iterator
from contextlib import closing

from hitch.common.callers import Scope
from hitch.common.errors import Code
from hitch.common.values import Value
from hitch_cli.admin import report, workspaces
from hitch_cli.agents.browser import preferences, sign_in
from hitch_cli.agents.dispatch import permission, windows
from hitch_cli.agents.dispatch.runs import output_file
from hitch_cli.agents.dispatch.store import ClaimState, ClaimStore, PinnedChat, PinStore
from hitch_cli.deploy import host, startup
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack

NOTICE = (
    "With dispatch on, writing @codex, @opencode or @zcode in a ChatGPT message starts that",
    "agent on this machine, as you and outside hitch's sandbox. Only the agent's own sandbox",
    "and approval settings hold it: it may read secrets, use the network and write what",
    "`hitch undo` cannot take back. Anyone who can write in your ChatGPT account can start one.",
    "ChatGPT adds notes to the task, which a web page or a file may have dictated. hitch marks",
    "them as untrusted, but an agent may obey them all the same.",
)
SHOWN_RUNS = 10


class DispatchRunSummary(Value):
    task_id: str
    harness: str
    chat_url: str
    root_path: str
    state: ClaimState
    outcome: str | None
    log: str


class DispatchStatus(Value):
    enabled: bool
    allowed: bool
    running: bool
    default_workspace: str | None
    watch: PinnedChat | None
    launch_style: str
    # The latest first.
    runs: tuple[DispatchRunSummary, ...]

    def lines(self) -> Iterator[str]:
        switch = "on" if self.enabled else "off"
        yield f"Dispatch is {switch if self.allowed else 'forbidden by your policy'}."
        if self.enabled:
            yield report.row("Dispatcher", "running" if self.running else "starts with `hitch up`")
            yield report.row("Default", self.default_workspace or "no default workspace")
            yield report.row("Launch", self.launch_style)
        if pin := self.watch:
            yield report.row("Pinned", f"{pin.url}  {pin.command or pin.harness} in {pin.folder}")
        for run in self.runs:
            yield report.row("Run", f"{run.harness} {run.outcome or run.state}  {run.chat_url}")
            yield report.row("", run.log)


def enable_dispatch(stack: Stack, workspace: str | None, yes: bool) -> None:
    instance = stack.instance
    stack.require_engine()
    permission.require_dispatch_allowed(instance.config())
    preferences.require_consent(instance)
    root = None
    if workspace:
        root = workspaces.find_workspace(workspace, workspaces.list_workspaces(instance)).root_path
    if not instance.config().dispatch:
        sign_in.require_agreement("dispatch", NOTICE, yes, Code.NOT_AVAILABLE)
    with instance.lock():
        config = instance.config().model_copy(update={"dispatch": True, "dispatch_root": root})
        if stack.public_port():
            startup.start(stack, config)
            DispatcherProcess(instance).align()
            workspaces.note_missing_scope(stack.admin_client(), Scope.DISPATCH)
        else:
            instance.save(config)


def disable_dispatch(instance: Instance) -> None:
    with instance.lock():
        # First, so that it takes effect even if the engine does not answer.
        off = {"dispatch": False, "dispatch_root": None}
        instance.save(instance.config().model_copy(update=off))
        PinStore(instance).clear()
        DispatcherProcess(instance).stop()
        if (stack := Stack.of(instance)).public_port():
            startup.resume(stack)


def dispatch_status(instance: Instance) -> DispatchStatus:
    """Returns the settings and the latest runs. Starts nothing."""
    config, dispatcher = instance.config(), DispatcherProcess(instance)
    allowed = host.load_policy(config).dispatch.allowed
    return DispatchStatus(
        enabled=config.dispatch and allowed,
        allowed=allowed,
        running=dispatcher.is_running(),
        default_workspace=config.dispatch_root if config.dispatch_root in config.roots else None,
        watch=PinStore(instance).current(),
        launch_style="interactive" if windows.read_opener(instance) else "headless",
        runs=tuple(_recent_runs(instance)) if dispatcher.lock.exists() else (),
    )


def _recent_runs(instance: Instance) -> Iterator[DispatchRunSummary]:
    with closing(ClaimStore(instance)) as claims:
        for claim in claims.latest(SHOWN_RUNS):
            yield DispatchRunSummary(
                task_id=claim.id,
                harness=claim.agent,
                chat_url=claim.url,
                root_path=claim.root,
                state=claim.state,
                outcome=claim.outcome,
                log=str(output_file(instance, claim)),
            )
