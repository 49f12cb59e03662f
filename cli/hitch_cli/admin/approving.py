"""`hitch approve`: shows a request, asks, and does on the host what the bridge cannot."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program
from hitch.environments.choices import BuildChoices
from hitch.environments.status import EnvironmentTarget
from hitch.gate.approvals import pushes
from hitch.gate.approvals.proposals import (
    MAX_NOTE_CHARS,
    ApprovalStatus,
    HeldBuild,
    HeldPush,
    escape_invisible,
)
from hitch.git.hidden_files import open_workspaces
from hitch.git.private import open_git
from hitch.git.repository import GitRepository, GitSetting, render_config
from hitch.workspace.registry import Workspace
from hitch_cli.admin.approvals import ApprovalClient, ApprovalJson, format_details
from hitch_cli.admin.environments import build
from hitch_cli.admin.environments.approved import load_approved
from hitch_cli.admin.environments.containers import BuildLog
from hitch_cli.admin.environments.display import format_built
from hitch_cli.admin.environments.status import fetch_status
from hitch_cli.common.terminal import note, require_yes
from hitch_cli.deploy import host
from hitch_cli.deploy.stack import Stack

MAX_PUSH_SECONDS = 600

# Taken from the owner's and the machine's config, never from the repository's.
_TRANSPORT = re.compile(r"(credential|http|ssh|safe)\..+|core\.(sshcommand|askpass|gitproxy)")
_TRANSPORT_VARIABLE = re.compile(r"GIT_(SSH|SSL|ASKPASS|PROXY|HTTP|TERMINAL_PROMPT|EXEC_PATH).*")
# Any other kind of address names a program to run.
_PROTOCOLS = "file:ssh:https:http:git"
_PLAIN_PUSH_FLAGS = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_PROPOSED_CHOICES = ("packages", "toolchains", "services", "setup", "extras")
_BUILD_CODES = (
    *(Code.BUILD_FAILED, Code.MANIFEST_INVALID, Code.COMMAND_DENIED),
    *(Code.CONFLICT, Code.DISK_FULL, Code.TOO_LARGE),
)
_NOT_A_PATH = re.compile(r"[^/]*:")


def approve(stack: Stack, approval_id: str, may_ask: bool) -> Any:
    """Approves a request, after a question if `may_ask`, and returns it in its final state."""
    approval = ApprovalClient(stack.admin_client(), approval_id).fetch()
    if approval["status"] != ApprovalStatus.WAITING:
        message = f"{approval_id} is {approval['status']}, so nothing was done."
        raise HitchError(Code.APPROVAL_CLOSED, message, "`hitch approvals` lists what waits.")
    if approval["kind"] == "build":
        return _approve_build(stack, approval, may_ask)
    if approval["kind"] != "push":
        return _show_and_approve(stack, approval, approval["lines"], may_ask)
    workspace = open_workspaces(stack.running_settings()[0]).select(approval["workspaceId"])
    push = HostPush.of(workspace, HeldPush.model_validate(approval["subject"]))
    _show_and_approve(stack, approval, push.lines(), may_ask)
    try:
        push.run()
    except BaseException as error:
        _report_failure(stack, approval, error)
        raise
    return _find_request(stack, approval).finish(None)


def _approve_build(stack: Stack, approval: ApprovalJson, may_ask: bool) -> Any:
    """Prepares the build first, so that one question covers the proposal and each new package."""
    stack.require_engine()
    held = HeldBuild.model_validate(approval["subject"])
    proposed = dict(held.proposed or {})
    asked_fixtures = proposed.pop("fixtures", ())
    target = EnvironmentTarget(
        workspace=approval["workspaceId"], cwd=held.project, draft=held.draft
    )
    # Only the owner names an image or an index, whatever the bridge says.
    more = BuildChoices.parse({key: proposed.get(key, ()) for key in _PROPOSED_CHOICES})
    more = more.model_copy(update={"services": tuple(s for s in more.services if "=" not in s)})
    with build.build_lock(stack):
        report = fetch_status(stack, target)
        choices = load_approved(stack.instance, report).choices.extend(more)
        fixtures = build.draft_fixtures(stack, report.project, asked_fixtures)
        shown = (
            [f"Reveal, as committed: {each.path}" for each in fixtures.allowed] if fixtures else []
        )
        with build.plan_build(stack, target, report, choices) as plan:
            lines = [*approval["lines"], *plan.lines, *map(escape_invisible, shown)]
            lines += ["hitch then restarts, which stops running jobs."] if fixtures else []
            _show_and_approve(stack, approval, lines, may_ask)
            try:
                if fixtures:
                    build.allow_fixtures(stack, fixtures)
                    plan.prepare_again()
                if asked_fixtures:
                    plan.log.say(*shown or ["No hidden file that git tracks can be allowed there."])
                built = plan.carry_out(may_ask).built
            except BaseException as error:
                _report_failure(stack, approval, error, plan.log)
                raise
        plan.log.say(*(format_built(built) if built else ["No manifest asks for anything."]))
        change_id = built.change_id if built else None
        return _find_request(stack, approval).finish(None, plan.log.tail(), change_id)


def _show_and_approve(stack: Stack, approval: ApprovalJson, lines: list[str], may_ask: bool) -> Any:
    note(*format_details(approval, lines))
    if may_ask:
        hint = f"To tell the model no: `hitch reject {approval['approvalId']}`."
        require_yes("Approve?", "It was not approved, and still waits.", hint)
    on_host = approval["kind"] in ("build", "push")
    return _find_request(stack, approval).approve(approval["digest"], on_host)


def _find_request(stack: Stack, approval: ApprovalJson) -> ApprovalClient:
    """Looks the admin API's port up again, since a build may have restarted the bridge."""
    return ApprovalClient(stack.admin_client(), approval["approvalId"])


def _report_failure(
    stack: Stack, approval: ApprovalJson, error: BaseException, log: BuildLog | None = None
) -> None:
    """Tells the model. A program on the host could print a secret, so only a build has a log."""
    problem, ending = "The owner stopped it.", ""
    if isinstance(error, HitchError):
        is_safe = error.code is Code.PUSH_FAILED or (log and error.code in _BUILD_CODES)
        ending = error.message if is_safe else "The owner has the details."
        problem = f"{error.code}: {ending}"[:MAX_NOTE_CHARS]
    with suppress(HitchError):
        _find_request(stack, approval).finish(problem, log.tail(ending) if log else "")


@dataclass(frozen=True)
class HostPush:
    """Pushes one commit to one branch, and runs nothing that the repository configures.

    Git gets the private git folder that the bridge uses, which has no hooks and none of the
    repository's config. Only the remote's address and the owner's transport settings are added.
    """

    repository: GitRepository
    push: HeldPush
    # Read once, so that the addresses that are shown are those that are used.
    urls: tuple[str, ...]
    transport: tuple[GitSetting, ...]

    @classmethod
    def of(cls, workspace: Workspace, push: HeldPush) -> Self:
        repository = pushes.require_repository(workspace, push.project)
        found = _read_config(repository, "remote", "get-url", "--push", "--all", "--", push.remote)
        top = repository.layout.work_tree
        urls = tuple(
            url if _NOT_A_PATH.match(url) else os.path.join(top, os.path.expanduser(url))
            for url in os.fsdecode(found).removesuffix("\n").split("\n")
        )
        return cls(repository, push, urls, tuple(_transport_settings(repository)))

    def lines(self) -> list[str]:
        with open_git(self.repository) as git:
            return pushes.describe_push(git, self.push, self.urls)

    def run(self) -> None:
        """Pushes. With no `+` in the refspec and no --force, git refuses to overwrite commits."""
        remote, refspec = self.push.remote, f"{self.push.commit}:{self.push.branch}"
        settings = [*self.transport, *((f"remote.{remote}.url", url) for url in self.urls)]
        with open_git(self.repository) as git:
            (config := git.folder / "transport").write_bytes(os.fsencode(render_config(settings)))
            variables = {
                "GIT_DIR": str(git.folder),
                "GIT_CONFIG_GLOBAL": str(config),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_ALLOW_PROTOCOL": _PROTOCOLS,
                "GIT_NO_REPLACE_OBJECTS": "1",
                **{k: v for k, v in os.environ.items() if _TRANSPORT_VARIABLE.fullmatch(k)},
            }
            arguments = ("push", "--porcelain", *_PLAIN_PUSH_FLAGS, "--", remote, refspec)
            # Not in the work tree, where a relative name could find a file that a model wrote.
            done = _run_git(arguments, str(git.folder), variables)
        output = os.fsdecode(done.stderr + done.stdout)
        note(*pushes.strip_credentials(output).splitlines())
        if b"\t[rejected]" in done.stdout:
            message = f"{remote} has commits on that branch that this one lacks."
            hint = "Fetch, and merge or rebase. hitch never forces a push."
            raise HitchError(Code.PUSH_FAILED, message, hint)
        if done.returncode:
            raise HitchError(
                Code.PUSH_FAILED, f"The push to {remote} failed.", "Git says why above."
            )


def _transport_settings(repository: GitRepository) -> Iterator[GitSetting]:
    """Yields the owner's transport settings.

    They are read inside the repository, since `includeIf` can give it an account of its own.
    """
    listing = os.fsdecode(_read_config(repository, "config", "--list", "--show-scope", "-z"))
    for scope, key, value in host.parse_git_config(listing):
        # Apple's git calls its own file, which names the keychain, "unknown".
        if scope in ("system", "global", "unknown") and _TRANSPORT.fullmatch(key):
            yield key, value


def _read_config(repository: GitRepository, *arguments: str) -> bytes:
    """Runs git on the real repository. Only for commands that read config and start no program."""
    own = {k: v for k, v in os.environ.items() if re.fullmatch("GIT_CONFIG_(GLOBAL|.*SYSTEM)", k)}
    done = _run_git(arguments, "/", own | {"GIT_DIR": str(repository.layout.git_dir)})
    if done.returncode:
        hint = f"Git says: {pushes.strip_credentials(os.fsdecode(done.stderr)).strip()}"
        raise HitchError(Code.PUSH_FAILED, "The remote's settings cannot be read.", hint)
    return done.stdout


def _run_git(
    arguments: tuple[str, ...], cwd: str, variables: Mapping[str, str]
) -> "subprocess.CompletedProcess[bytes]":
    """Runs git without stdin. It can still ask for a password, on the terminal itself."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        return subprocess.run(
            [find_program("git"), *arguments],
            cwd=cwd,
            env={**inherited, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_PUSH_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        message = f"Git was stopped after {MAX_PUSH_SECONDS} s."
        raise HitchError(
            Code.PUSH_FAILED, message, "Look at the remote before you repeat it."
        ) from error
