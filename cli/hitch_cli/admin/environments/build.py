"""Plans a build, asks the owner, and carries it out. A build starts only when a person asks for it.

The bridge prepares a copy of the project, `phases.py` installs into it, and the bridge then puts
the result in place.
"""

import os
import signal
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from signal import SIGHUP, SIGTERM

from typer import Abort, confirm

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.environments.builds import KEPT, PreparedBuild
from hitch.environments.choices import BuildChoices
from hitch.environments.installed import BuildRecord
from hitch.environments.manifests import decode_manifest
from hitch.environments.parts import Language
from hitch.environments.status import DependencyState, EnvironmentReport, EnvironmentTarget
from hitch.gate.approvals.proposals import ApprovalStatus
from hitch_cli.admin.approvals import ApprovalClient
from hitch_cli.admin.environments import display, project_image
from hitch_cli.admin.environments.approved import (
    ApprovedEnvironment,
    load_approved,
    save_approved,
)
from hitch_cli.admin.environments.containers import BuildLog
from hitch_cli.admin.environments.indexes import IndexAccess
from hitch_cli.admin.environments.packages import NamedPackages, list_packages
from hitch_cli.admin.environments.phases import BuildRun
from hitch_cli.admin.environments.pushing import BuildPusher, find_registry
from hitch_cli.admin.environments.status import fetch_status
from hitch_cli.admin.environments.stubs import Manifests, select_npm_settings
from hitch_cli.admin.policy.allow import AllowanceDraft, apply_allowance, draft_allowance
from hitch_cli.common import locks
from hitch_cli.common.terminal import note, note_error, one_line, say
from hitch_cli.deploy import policy_sources
from hitch_cli.deploy.policy_sources import PolicySources
from hitch_cli.deploy.stack import Stack

MAX_NPMRC_BYTES = 64 * 1024
_REFUSALS = (Code.BUILD_FAILED, Code.DISK_FULL, Code.TOO_LARGE)
# The usual build back ends ask for these by themselves.
_BUILD_HELPERS = {f"Python {name}" for name in ("editables", "setuptools", "wheel")}


class BuildOutcome(Value):
    prepared: PreparedBuild
    # None if there was nothing to install.
    built: BuildRecord | None


class BuildPlan:
    """A prepared build. `lines` describe all that `carry_out` would do."""

    def __init__(
        self, stack: Stack, target: EnvironmentTarget, project: str, last: ApprovedEnvironment
    ) -> None:
        self._stack, self._target, self._project, self._last = stack, target, project, last
        self._choices = target.choices or BuildChoices()
        self.log = BuildLog()
        self.prepared, self._manifests = self._prepare()
        manifests = self._manifests.files.values()
        self._access = IndexAccess.of_host(self._choices.indexes, manifests=manifests)
        self._npm_settings = {
            part.folder: _read_npm_settings(project, part.folder)
            for part in self.prepared.parts
            if part.manager.language is Language.NODE
        }
        self._named = list_packages(self._manifests)
        self._named.add_addresses(" ".join(map(" ".join, self._npm_settings.values())))
        self._named.add_requirements(r for p in self.prepared.parts for r in p.test_requirements)
        self._new = NamedPackages(
            self._named.packages - last.packages, self._named.sources - last.sources
        )

    @property
    def lines(self) -> list[str]:
        return list(display.format_plan(self.prepared, self._manifests, self._choices, self._new))

    @property
    def is_empty(self) -> bool:
        """Returns whether there is nothing to install, and no earlier build to replace."""
        prepared = self.prepared
        return (
            not (prepared.parts or self._choices.asks_for_anything) and prepared.differences is None
        )

    @property
    def has_news(self) -> bool:
        """Returns whether it would install what the owner has neither approved nor just typed."""
        return bool(self._new.packages or self._new.sources or self.prepared.differences)

    def prepare_again(self) -> None:
        """Call it after the bridge has restarted, which drops the copy."""
        self.prepared, manifests = self._prepare()
        # A file that has just been allowed, such as a .npmrc, is one more.
        if not self._manifests.files.items() <= manifests.files.items():
            message = "A manifest has changed since it was shown."
            raise HitchError(Code.CONFLICT, message, f"{KEPT} Try again.")

    def carry_out(self, may_ask: bool) -> BuildOutcome:
        stack, name = self._stack, self.prepared.name
        if self.is_empty:
            return BuildOutcome(prepared=self.prepared, built=None)
        run = BuildRun(
            *(stack, self._project, self.prepared, self._choices, self._manifests),
            *(self._npm_settings, self._access, self.log),
            approve=lambda requirements: self._approve_more(requirements, may_ask),
            show_locked=self._show_locked,
        )
        registry, finish = find_registry(stack), None
        pusher = BuildPusher(stack, registry, self._project, name) if registry else None
        try:
            try:
                done = run.run()
            finally:
                stack.remove_builder()
            pushed, finish = pusher.push_environment() if pusher else None, done
            answer = stack.admin_client().environment("finish", finish)
        except BaseException as error:
            # If only the answer was lost, the build may be the current one.
            if not finish or (isinstance(error, HitchError) and error.code in _REFUSALS):
                project_image.remove_environment(stack, name)
            raise
        built = BuildRecord.model_validate(answer)
        approved = ApprovedEnvironment(
            choices=self._choices,
            build_name=name,
            packages=frozenset(self._named.packages),
            sources=frozenset(self._named.sources),
            offered=self._last.offered,
        )
        save_approved(stack.instance, self._project, approved)
        # A command may be starting in the last one.
        project_image.remove_environments(stack, self._project, (name, self._last.build_name))
        if pusher and pushed:
            try:
                pusher.push_dependencies(pushed)
            except HitchError as error:
                note(f"warning: {error.message}", "Until `hitch up` can, each pod is sent them.")
        return BuildOutcome(prepared=self.prepared, built=built)

    def _prepare(self) -> tuple[PreparedBuild, Manifests]:
        admin = self._stack.admin_client()
        prepared = PreparedBuild.model_validate(admin.environment("prepare", self._target))
        files = admin.environment(f"{prepared.name}/manifests")
        return prepared, Manifests({path: b64decode(data) for path, data in files.items()})

    def _approve_more(self, requirements: list[str], may_ask: bool) -> None:
        """Shows the packages that a build script names, and that no manifest had shown."""
        named = NamedPackages()
        named.add_requirements(requirements)
        named.packages -= _BUILD_HELPERS
        if lines := self._add_named(named):
            self.log.say("The project's build scripts ask for more.", *lines)
            if may_ask:
                confirm("Fetch these too?", abort=True, err=True)

    def _show_locked(self, named: NamedPackages) -> None:
        """Shows what the approved packages need in turn, which only the fetch could find out."""
        if lines := self._add_named(named):
            self.log.say("The updated lock files also name these.", *lines)

    def _add_named(self, named: NamedPackages) -> list[str]:
        """Remembers these packages and sources, and returns lines about those not yet shown."""
        new = NamedPackages(
            named.packages - self._named.packages - self._last.packages,
            named.sources - self._named.sources - self._last.sources,
        )
        self._named.packages |= named.packages
        self._named.sources |= named.sources
        return list(display.format_new(new))


@contextmanager
def plan_build(
    stack: Stack, target: EnvironmentTarget, report: EnvironmentReport, choices: BuildChoices
) -> Iterator[BuildPlan]:
    """Yields the plan. Call it with the build lock held."""
    policy = stack.running_settings()[0].policy
    policy_sources.check_running_policy(PolicySources.of(stack.instance.config()), policy)
    choices.require_permitted(policy.sandbox)
    if (isolation := stack.admin_client().status().isolation).lacks_image:
        raise HitchError(
            Code.SANDBOX_UNAVAILABLE, isolation.checks[0].detail, "Try again after that."
        )
    # A killed `hitch env build` may have left its containers.
    stack.remove_builder()
    try:
        chosen = target.model_copy(update={"choices": choices})
        yield BuildPlan(stack, chosen, report.project, load_approved(stack.instance, report))
    finally:
        with suppress(HitchError):  # A stopped bridge removes the copy at its next start.
            stack.admin_client().environment("abandon")


@contextmanager
def build_lock(stack: Stack) -> Iterator[None]:
    """Has builds wait their turn. It is not the instance's lock: `hitch off` must not wait."""
    file = stack.instance.folder / "build-lock"
    if locks.is_held(file):
        note("Waiting for another build of dependencies to finish.")
    # A build that is told to end, or loses its terminal, cleans up as after Ctrl+C.
    ending = [n for n in (SIGTERM, SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    with locks.hold(file), ExitStack() as restore:
        for number in ending:
            restore.callback(
                signal.signal, number, signal.signal(number, signal.default_int_handler)
            )
        _close_abandoned_requests(stack)
        yield


def _close_abandoned_requests(stack: Stack) -> None:
    """With the build lock held, a request that is still running has lost its `hitch approve`."""
    admin = stack.admin_client()
    for each in admin.get("approvals", closed=True)["approvals"]:
        if (each["kind"], each["status"]) == ("build", ApprovalStatus.RUNNING):
            ApprovalClient(admin, each["approvalId"]).finish("The owner's command was killed.")


def build_interactively(
    stack: Stack, target: EnvironmentTarget, choices: BuildChoices, may_ask: bool
) -> BuildOutcome:
    """Makes its offers, shows the plan, asks, and builds. Call it with the build lock held."""
    report = fetch_status(stack, target.model_copy(update={"choices": choices}))
    choices = _make_offers(stack, report, choices, may_ask)
    with plan_build(stack, target, report, choices) as plan:
        if not plan.is_empty:
            note(*plan.lines)
        if may_ask and plan.has_news:
            confirm("Install these?", abort=True, err=True)
        return plan.carry_out(may_ask)


def _make_offers(
    stack: Stack, report: EnvironmentReport, choices: BuildChoices, may_ask: bool
) -> BuildChoices:
    """Offers the tracked files that are hidden, and the suggestions. It asks about each once."""
    last, offered = load_approved(stack.instance, report), set[str]()
    tracked = draft_fixtures(stack, report.project, ["."])
    # A build obeys an .npmrc although it is hidden.
    paths = [e.path for e in tracked.allowed if not e.path.endswith(".npmrc")] if tracked else []
    fixtures = draft_fixtures(stack, tracked.root, paths) if tracked and paths else None
    if fixtures and set(paths) - last.offered:
        note("Git tracks these hidden files, which tests may need:", *(f"| {p}" for p in paths))
        offered.update(paths)
        if not may_ask:
            note("`hitch policy allow --tracked` lets the model and its commands see them.")
        elif confirm("Let the model see them, as committed? hitch then restarts", err=True):
            allow_fixtures(stack, fixtures)
    if report.suggested and (suggested := report.suggested.model_dump_json()) not in last.offered:
        note(*display.format_suggested(report))
        offered.add(suggested)
        if may_ask and confirm("Add them?", err=True):
            choices = choices.extend(report.suggested.as_choices())
    if may_ask and offered:
        answered = last.model_copy(update={"offered": last.offered | offered})
        save_approved(stack.instance, report.project, answered)
    return choices


def draft_fixtures(stack: Stack, project: str, paths: Sequence[str]) -> AllowanceDraft | None:
    """Returns the policy that allows the tracked, hidden files at `paths`, if there are any."""
    places = [os.path.normpath(os.path.join(project, path)) for path in paths]
    with suppress(HitchError):  # A team's rule hides them all, or there are too many.
        existing = list(filter(os.path.lexists, places))
        return draft_allowance(stack.instance, stack.instance.config(), existing, False, True)
    return None


def allow_fixtures(stack: Stack, draft: AllowanceDraft) -> None:
    with stack.instance.lock():
        apply_allowance(stack.instance, stack.instance.config(), draft)


def reset_environment(stack: Stack, target: EnvironmentTarget) -> dict[str, str]:
    with build_lock(stack):
        done: dict[str, str] = stack.admin_client().environment("reset", target)
        save_approved(stack.instance, done["project"], None)
        if stack.has_engine:
            project_image.remove_environments(stack, done["project"], ())
    return done


def _read_npm_settings(project: str, folder: str) -> list[str]:
    """Reads a part's .npmrc here on the host, since policy hides the file from the copy."""
    file = Path(project, folder, ".npmrc")
    if not (file.is_file() and file.resolve() == file and file.is_relative_to(project)):
        return []
    with file.open("rb") as stream:
        return select_npm_settings(decode_manifest(stream.read(MAX_NPMRC_BYTES)))


def offer_builds(stack: Stack, report: Mapping[str, EnvironmentReport]) -> None:
    """Offers to build each project whose dependencies are missing or stale."""
    for workspace, each in report.items():
        needs_build = each.dependencies.state in (DependencyState.MISSING, DependencyState.STALE)
        if needs_build and confirm(f"Plan a build for {one_line(each.project)} now?", err=True):
            target = EnvironmentTarget(workspace=workspace)
            try:
                with build_lock(stack):
                    choices = load_approved(stack.instance, each).choices
                    outcome = build_interactively(stack, target, choices, may_ask=True)
            except HitchError as error:  # A failed build does not stop hitch.
                note_error(error)
            except Abort:
                note("Nothing was installed.")
            else:
                say(*(display.format_built(outcome.built) if outcome.built else ()))
