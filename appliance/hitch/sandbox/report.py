"""MERGED: write one docstring for this file.

Whether a failure looks like the want of a file that policy hides.

What the model is told about a command.
"""

import re
from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import Field

from hitch.common import replies
from hitch.common.values import Omissible, Value
from hitch.environments.status import failure_hint
from hitch.gate.history import ChangedPath, list_changed_paths
from hitch.policy.rules import Rules
from hitch.sandbox.backend import SandboxLimit
from hitch.sandbox.changes import AppliedChanges, WithholdReason
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandOutcome
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

_MAX_NAMES = 500
_MISSING_FILE = re.compile(
    r"no such file|ENOENT|file ?not ?found|(?:could not|cannot|can't) (?:open|load)", re.I
)
_MISSING_SETTING = re.compile(
    r"[Ee]nv(?:ironment)? var|os\.environ|unbound variable|ImproperlyConfigured"
    r"|KeyError: '[A-Z][A-Z0-9_]+'|[A-Z0-9]_[A-Z]+\b.{0,20}(?:not set|missing|required)"
)


def suggests_hidden_file(project: WorkspacePath, untrusted_output: str) -> bool:
    """Names are held against the rules and not the files, so it confirms no guess at a name."""
    if _MISSING_FILE.search(untrusted_output) or _MISSING_SETTING.search(untrusted_output):
        return True
    words = dict.fromkeys(re.findall(r"[\w./@+-]{3,255}", untrusted_output))
    names = [word.rstrip(".") for word in words if re.search(r"[./_]", word)][:_MAX_NAMES]
    return any(_is_denied(project.rules, project.prefix, name) for name in names)


def _is_denied(rules: Rules, prefix: str, name: str) -> bool:
    inside = name.removeprefix("/workspace/").removeprefix("./").strip("/")
    return ".git" not in inside.split("/") and rules.denies(prefix + inside, False)


OUTPUT_CHARS = 16_000
LIST_CHARS = 2_800
# The shell's exit code for a program that it cannot find.
NOT_FOUND = 127


class WithheldPath(Value):
    path: str
    reason: str
    approval_id: Omissible[str] = None


class CommandReport(Value):
    """It is stored, so a field that is added needs a default."""

    status: Literal["exited", "running"]
    exit_code: int | None = None
    timed_out: bool = False
    stopped: bool = False
    duration_ms: int
    stdout: str
    stderr: str
    truncated: bool
    dropped_bytes: int
    changes: list[ChangedPath] = Field(default_factory=list)
    withheld: list[WithheldPath] = Field(default_factory=list)
    change_id: str | None = None
    limit: str | None = None
    hint: str | None = None


def report_running(output: CommandOutput, duration_ms: int) -> CommandReport:
    stdout, stderr = output.excerpts(OUTPUT_CHARS)
    return CommandReport(
        status="running",
        duration_ms=duration_ms,
        stdout=stdout.text,
        stderr=stderr.text,
        truncated=bool(stdout.dropped_bytes or stderr.dropped_bytes),
        dropped_bytes=stdout.dropped_bytes + stderr.dropped_bytes,
    )


def report_finished(
    request: CommandRequest, output: CommandOutput, finished: CommandOutcome
) -> CommandReport:
    stdout, stderr = output.excerpts(OUTPUT_CHARS)
    record, limit = finished.landing.record, finished.ending.limit
    changes = list_changed_paths(record.steps if record else ())
    withheld = list(_withheld(finished.landing))
    hints = list(_hints(request, finished, f"{stdout.text}\n{stderr.text}"))
    if len(first(changes)) < len(changes) or len(first(withheld)) < len(withheld):
        hints.append(f"The lists are cut: {len(changes)} changes, {len(withheld)} withheld.")
    return CommandReport(
        status="exited",
        exit_code=finished.ending.exit_code,
        timed_out=limit is SandboxLimit.TIME,
        stopped=finished.ending.is_stopped,
        duration_ms=finished.duration_ms,
        stdout=stdout.text,
        stderr=stderr.text,
        truncated=bool(stdout.dropped_bytes or stderr.dropped_bytes),
        dropped_bytes=stdout.dropped_bytes + stderr.dropped_bytes,
        changes=first(changes),
        withheld=first(withheld),
        change_id=record.id if record else None,
        limit=limit,
        hint=" ".join(hints) or None,
    )


def _withheld(landing: AppliedChanges) -> Iterator[WithheldPath]:
    approval, referred = landing.referral.approval, landing.referral.paths
    # What no approval can write comes first, so that a list that is cut still shows it.
    for path in sorted(landing.withheld, key=lambda path: (path in referred, path)):
        approval_id = approval.approval_id if approval and path in referred else None
        yield WithheldPath(path=path, reason=landing.withheld[path], approval_id=approval_id)


_Listed = TypeVar("_Listed", bound=ChangedPath | WithheldPath)


def first(items: list[_Listed]) -> list[_Listed]:
    spent = 0
    for count, item in enumerate(items):
        if (spent := spent + replies.cost(item.path) + 60) > LIST_CHARS:
            return items[:count]
    return items


def _hints(
    request: CommandRequest, finished: CommandOutcome, untrusted_output: str
) -> Iterator[str]:
    limit = finished.ending.limit
    if limit is SandboxLimit.TIME:
        yield f"It was killed after timeout_ms={request.timeout_ms}, which can be up to an hour."
    elif limit:
        value = getattr(request.workspace.policy.sandbox, limit)
        yield f"It hit the limit sandbox.{limit}={value}, which only the owner can raise."
    if WithholdReason.CONFLICT in finished.landing.withheld.values():
        yield "A file that someone else changed meanwhile was left as they made it."
    if (record := finished.landing.record) and record.note:
        yield record.note
    if WithholdReason.TOO_LARGE in finished.landing.withheld.values():
        yield "A change too large to undo is not written. Do it in parts, or have git ignore it."
    if finished.landing.git_hint:
        yield finished.landing.git_hint
    if hint := finished.landing.referral.hint:
        yield hint
    if finished.landing.keeps_output and any(
        each.kind is FileKind.MISSING and finished.survey.kind(each.path) is not FileKind.MISSING
        for each in finished.landing.output
    ):
        yield (
            "It removed ignored files of the owner's. They stay on the owner's machine, but later "
            "commands do not see them until the owner changes them or runs `hitch env reset`."
        )
    if finished.is_output_lost:
        yield "Build output outgrew sandbox.disk_mb or the disk, so the next build starts afresh."
    wrote_in_git = any("/.git/" in f"/{path}" for path in finished.landing.withheld)
    if wrote_in_git and not finished.landing.git_hint:
        yield "A command's repository is a stand-in, and changes to it are lost. Use git_commit."
    if finished.ending.exit_code:
        yield from _causes(request, finished, untrusted_output)


def _causes(
    request: CommandRequest, finished: CommandOutcome, untrusted_output: str
) -> Iterator[str]:
    """Of a failure, where hitch knows something that the output does not say."""
    if finished.ending.exit_code == NOT_FOUND and len(request.argv[0].split()) > 1:
        yield 'Give each word apart: ["pytest","-q"], or ["bash","-c","..."] for a shell.'
        return
    is_unknown = finished.ending.exit_code == NOT_FOUND
    if hint := failure_hint(request.workspace, finished.survey, is_unknown, untrusted_output):
        yield hint
    hidden = [path for path in finished.survey.denied if not f"/{path}".endswith("/.git")]
    if hidden and suggests_hidden_file(finished.survey.project, untrusted_output):
        yield f"Policy hides {len(hidden)} of this project's files from commands."
