"""How dispatch stands, for `status`. It starts nothing."""

from collections.abc import Iterator
from contextlib import closing

from hitch.values import Value
from hitch_cli import host, report
from hitch_cli.dispatch import interactive_choice
from hitch_cli.dispatch.claims import Claims, State
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.dispatch.pins import Pin, Pins
from hitch_cli.dispatch.runs import output_file
from hitch_cli.instance import Instance

SHOWN_RUNS = 10


class Run(Value):
    task_id: str
    harness: str
    chat_url: str
    root_path: str
    state: State
    outcome: str | None
    log: str


class Standing(Value):
    enabled: bool
    allowed: bool
    running: bool
    default_workspace: str | None
    watch: Pin | None
    launch_style: str
    # The latest first.
    runs: tuple[Run, ...]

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


def standing(instance: Instance) -> Standing:
    config, dispatcher = instance.config(), Dispatcher(instance)
    allowed = host.policy(config).dispatch.allowed
    return Standing(
        enabled=config.dispatch and allowed,
        allowed=allowed,
        running=dispatcher.is_running(),
        default_workspace=config.dispatch_root if config.dispatch_root in config.roots else None,
        watch=Pins(instance).current(),
        launch_style="interactive" if interactive_choice.chosen(instance) else "headless",
        runs=tuple(_runs(instance)) if dispatcher.lock.exists() else (),
    )


def _runs(instance: Instance) -> Iterator[Run]:
    with closing(Claims(instance)) as claims:
        for claim in claims.latest(SHOWN_RUNS):
            yield Run(
                task_id=claim.id,
                harness=claim.agent,
                chat_url=claim.url,
                root_path=claim.root,
                state=claim.state,
                outcome=claim.outcome,
                log=str(output_file(instance, claim)),
            )
