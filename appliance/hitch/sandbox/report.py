"""Words the reply about a command: its output, its changes, and hints on what to do next."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import Field

from hitch.common import replies
from hitch.common.values import Omissible, Value
from hitch.environments.hints import failure_hint
from hitch.gate.history import ChangedPath, list_changed_paths
from hitch.policy.rules import Rules
from hitch.sandbox.backend import SandboxLimit
from hitch.sandbox.changes import AppliedChanges
from hitch.sandbox.classification import WithholdReason
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandOutcome
from hitch.snapshots.file_changes import folders_above, is_within
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

OUTPUT_CHARS = 16_000
LIST_CHARS = 2_800
NAME_CHARS = 80

# The shell's exit code for a program that it cannot find.
_NOT_FOUND = 127
_OUTPUT_FIELDS = {"duration_ms", "stdout", "stderr", "truncated", "dropped_bytes"}
_MAX_NAMES = 500
_NAMED = 3
_MISSING_FILE = re.compile(
    r"no such file|ENOENT|file ?not ?found|(?:could not|cannot|can't) (?:open|load)", re.I
)
_MISSING_SETTING = re.compile(
    r"[Ee]nv(?:ironment)? var|os\.environ|unbound variable|ImproperlyConfigured"
    r"|KeyError: '[A-Z][A-Z0-9_]+'|[A-Z0-9]_[A-Z]+\b.{0,20}(?:not set|missing|required)"
    r"|validation errors? for \w*Settings"
)


class WithheldPath(Value):
    path: str
    reason: str
    approval_id: Omissible[str] = None


class CommandReport(Value):
    """Stored with the job's record, so a field that is added needs a default."""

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


_Listed = TypeVar("_Listed", bound=ChangedPath | WithheldPath)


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


def report_never_started() -> CommandReport:
    stopped = {"status": "exited", "stopped": True, "hint": "It was stopped before it started."}
    return report_running(CommandOutput(), 0).model_copy(update=stopped)


def report_finished(
    request: CommandRequest, output: CommandOutput, outcome: CommandOutcome
) -> CommandReport:
    report = report_running(output, outcome.duration_ms)
    record, ending = outcome.changes.record, outcome.ending
    changes = list_changed_paths(record.steps if record else ())
    withheld = list(_list_withheld(outcome.changes))
    hints = list(_list_hints(request, outcome, f"{report.stdout}\n{report.stderr}"))
    if len(_fit_list(changes)) < len(changes) or len(_fit_list(withheld)) < len(withheld):
        hints.append(f"The lists are cut: {len(changes)} changes, {len(withheld)} withheld.")
    return CommandReport(
        **report.model_dump(include=_OUTPUT_FIELDS, by_alias=False),
        status="exited",
        exit_code=ending.exit_code,
        timed_out=ending.limit is SandboxLimit.TIME,
        stopped=ending.is_stopped,
        changes=_fit_list(changes),
        withheld=_fit_list(withheld),
        change_id=record.id if record else None,
        limit=ending.limit,
        hint=" ".join(hints) or None,
    )


def _list_withheld(applied: AppliedChanges) -> Iterator[WithheldPath]:
    approval, asked = applied.approval, applied.approval_paths
    # What no approval can write comes first, so that a list that is cut still shows it.
    for path in sorted(applied.withheld, key=lambda path: (path in asked, path)):
        approval_id = approval.approval_id if approval and path in asked else None
        yield WithheldPath(path=path, reason=applied.withheld[path], approval_id=approval_id)


def _fit_list(items: list[_Listed]) -> list[_Listed]:
    """Returns as many of the first items as fit in `LIST_CHARS`."""
    spent = 0
    for count, item in enumerate(items):
        if (spent := spent + replies.cost(item.path) + 60) > LIST_CHARS:
            return items[:count]
    return items


def _list_hints(
    request: CommandRequest, outcome: CommandOutcome, untrusted_output: str
) -> Iterator[str]:
    if outcome.had_hidden_file:
        yield (
            "It was stopped because policy now hides a file that it had. Its output and its "
            "changes are withheld. Run it again."
        )
    limit = outcome.ending.limit
    if limit is SandboxLimit.TIME:
        yield f"It was killed after timeout_ms={request.timeout_ms}, which can be up to an hour."
    elif limit:
        value = getattr(request.workspace.policy.sandbox, limit)
        yield f"It hit the limit sandbox.{limit}={value}, which only the owner can raise."
    yield from _list_change_hints(outcome)
    yield from filter(None, [outcome.repository_note, _describe_left_out(request, outcome)])
    # A client that retries a missing server ends only with its time.
    if outcome.ending.exit_code or limit is SandboxLimit.TIME:
        yield from _list_causes(request, outcome, untrusted_output)


def _list_change_hints(outcome: CommandOutcome) -> Iterator[str]:
    withheld, prefix = outcome.changes.withheld.items(), outcome.scan.project.prefix
    conflicts = [p.removeprefix(prefix) for p, why in withheld if why is WithholdReason.CONFLICT]
    unseen = [path for path in conflicts if is_within(path, outcome.scan.left_out)]
    if unseen:
        yield "A file of the owner's that commands do not see was left as it is."
    if len(conflicts) > len(unseen):
        yield (
            "A file that someone else changed meanwhile was left as they made it. Run the command "
            "again to build on their version: an approval would replace it."
        )
    if (record := outcome.changes.record) and record.note:
        yield record.note
    if WithholdReason.TOO_LARGE in outcome.changes.withheld.values():
        yield _advise_on_large_change(outcome)
    if outcome.changes.git_hint:
        yield outcome.changes.git_hint
    if hint := outcome.changes.approval_hint:
        yield hint
    if outcome.changes.keeps_build_output and any(
        each.kind is FileKind.MISSING and outcome.scan.kind(each.path) is not FileKind.MISSING
        for each in outcome.changes.build_output
    ):
        yield (
            "It removed ignored files of the owner's. They stay on the owner's machine, but later "
            "commands do not see them until the owner changes them or runs `hitch env reset`."
        )
    if outcome.is_output_lost:
        yield "Build output outgrew sandbox.disk_mb or the disk, so the next build starts afresh."
    wrote_in_git = any("/.git/" in f"/{path}" for path in outcome.changes.withheld)
    if wrote_in_git and not outcome.changes.git_hint:
        yield "A command's repository is a copy, and changes to it are lost. Use git_commit."


def _advise_on_large_change(outcome: CommandOutcome) -> str:
    """Names the folder with the most new files, since it is likely to be generated."""
    scan, counts = outcome.scan, Counter[str]()
    for path in (each.removeprefix(scan.project.prefix) for each in outcome.changes.withheld):
        if scan.kind(path) is FileKind.MISSING:
            above = folders_above([path])
            new = (folder for folder in above if folder not in scan.folders)
            counts[next(new, above[-1] if above else ".")] += 1
    advice = "A change too large to undo is not written."
    for folder, count in counts.most_common(1):
        return (
            f"{advice} {count:,} new files are in {replies.head(folder, NAME_CHARS)}/. If they are "
            "generated, add them to .gitignore and run it again: later commands then see them, "
            "and the other changes are written. Otherwise do it in parts."
        )
    return f"{advice} Do it in parts, or have git ignore it."


def _describe_left_out(request: CommandRequest, outcome: CommandOutcome) -> str | None:
    if not (paths := sorted(outcome.scan.left_out)):
        return None
    named = ", ".join(replies.head(path, NAME_CHARS) for path in paths[:_NAMED])
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    limit = request.workspace.policy.sandbox.project_mb
    return (
        f"Commands do not see {named}{more}: git does not track that, and with it the project is "
        f"over sandbox.project_mb={limit}, which only the owner can raise."
    )


def _list_causes(
    request: CommandRequest, outcome: CommandOutcome, untrusted_output: str
) -> Iterator[str]:
    """Yields likely causes of a failure that hitch knows of and the output does not show."""
    if outcome.ending.exit_code == _NOT_FOUND and len(request.argv[0].split()) > 1:
        yield 'Give each word apart: ["pytest","-q"], or ["bash","-c","..."] for a shell.'
        return
    is_unknown = outcome.ending.exit_code == _NOT_FOUND
    if hint := failure_hint(
        request.workspace, outcome.scan, request.argv, is_unknown, untrusted_output
    ):
        yield hint
    hidden = [path for path in outcome.scan.denied if not f"/{path}".endswith("/.git")]
    if hidden and suggests_hidden_file(outcome.scan.project, untrusted_output):
        yield (
            f"Policy hides {len(hidden)} of this project's files from commands. If the tests need "
            'one that git tracks, ask for it: request_build(fixtures=["its path, or its folder"]).'
        )


def suggests_hidden_file(project: WorkspacePath, untrusted_output: str) -> bool:
    """Returns whether a failure's output looks as if a hidden file was needed.

    Names are matched against the rules and not the files, so this confirms no guess at a name.
    """
    if _MISSING_FILE.search(untrusted_output) or _MISSING_SETTING.search(untrusted_output):
        return True
    words = dict.fromkeys(re.findall(r"[\w./@+-]{3,255}", untrusted_output))
    names = [word.rstrip(".") for word in words if re.search(r"[./_]", word)][:_MAX_NAMES]
    return any(_is_denied(project.rules, project.prefix, name) for name in names)


def _is_denied(rules: Rules, prefix: str, name: str) -> bool:
    inside = name.removeprefix("/workspace/").removeprefix("./").strip("/")
    return ".git" not in inside.split("/") and rules.denies(prefix + inside, False)
