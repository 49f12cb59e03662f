"""One build from start to end: show what changed, install, and have the bridge put it in place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from typer import confirm

from hitch.containers.builder import Site
from hitch.errors import Code, HitchError
from hitch.sandbox.dependencies.builds import Prepared
from hitch.sandbox.dependencies.generations import Record
from hitch.sandbox.dependencies.messages import Finish, Place, Shown
from hitch.sandbox.dependencies.parts import Part
from hitch.values import Value
from hitch_cli import locks, startup
from hitch_cli.dependencies import builder, report
from hitch_cli.dependencies.access import Access
from hitch_cli.dependencies.steps import TOOLCHAINS, steps
from hitch_cli.policy import refusals
from hitch_cli.policy.sources import Sources
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


class Outcome(Value):
    prepared: Prepared
    # None if there was nothing to install.
    built: Record | None


def show(stack: Stack, place: Place) -> Shown:
    return Shown.model_validate(stack.owner().environment("show", place))


def build(stack: Stack, place: Place, parts: Sequence[Part], may_ask: bool) -> Outcome:
    """`parts` are those that the project had a moment ago."""
    refusals.check_in_force(Sources.of(stack.instance.config()), stack.in_force()[0].policy)
    access = Access.of_host()
    with _alone(stack):
        _provide_toolchains(stack, parts)
        try:
            prepared = Prepared.model_validate(stack.owner().environment("prepare", place))
            if not prepared.parts and not prepared.differences:
                return Outcome(prepared=prepared, built=None)
            note(*report.plan(prepared))
            if may_ask and prepared.differences:
                confirm("Install these, with a network?", abort=True, err=True)
            finish = Finish(name=prepared.name, notes=_install(stack, prepared, access))
            built = Record.model_validate(stack.owner().environment("finish", finish))
            return Outcome(prepared=prepared, built=built)
        finally:
            with suppress(HitchError):  # A bridge that has gone clears the copy at its next start.
                stack.owner().environment("abandon")


def _install(stack: Stack, prepared: Prepared, access: Access) -> tuple[str, ...]:
    with builder.started(stack, Site(prepared.name), access) as running:
        for step in steps(prepared.parts, access):
            if step.part:
                note(f"Installing with {step.part}")
            running.run(step)
        return tuple(running.notes)


def _provide_toolchains(stack: Stack, parts: Sequence[Part]) -> None:
    if stack.in_force()[0].policy.sandbox.image:
        return
    wanted = {name for part in parts for name in TOOLCHAINS.get(part.manager.language, ())}
    with stack.instance.lock():
        config = stack.instance.config()
        if missing := sorted(wanted - set(config.toolchains)):
            note(f"Adding {', '.join(missing)} to the sandbox's image. hitch then restarts, once.")
            toolchains = tuple(sorted({*config.toolchains, *missing}))
            startup.start(stack, config.model_copy(update={"toolchains": toolchains}))


@contextmanager
def _alone(stack: Stack) -> Iterator[None]:
    """Not the instance's own lock: `hitch off` must not wait for a build."""
    with locks.if_free(stack.instance.folder / "build-lock") as lock:
        if lock is None:
            message = "Another build of dependencies is running."
            raise HitchError(Code.BUSY, message, "Wait for it to finish.")
        # One whose command line was killed.
        stack.remove_builder()
        yield
