"""Changes that wait for the owner: which may, how they are shown, and how they land."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import BinaryIO

from hitch.approvals.approval import Proposal, Writes
from hitch.approvals.showing import too_large, whole
from hitch.errors import Code, HitchError
from hitch.policy import narrowing
from hitch.policy.patterns import fold
from hitch.workspace.changes.changeset import Change, Content, File, Folder, Link, Waiver
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Record
from hitch.workspace.changes.review import Refusal, Verdict, review
from hitch.workspace.changes.steps import MISSING, State, Step, open_content, state_at
from hitch.workspace.patch import diff
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

MAX_PATHS = 500
# Of the new files and the files that they replace, together.
MAX_BYTES = 8 * 2**20

_RULE_FILES = {fold(narrowing.CONFIG), fold(narrowing.IGNORE)}


def approvable(workspace: Workspace, changes: Sequence[Change]) -> Verdict:
    """An approval sets protection aside and nothing else: no denial, and no tier."""
    waived, refused = [], []
    for change in changes:
        if _RULE_FILES.isdisjoint(map(fold, change.path.parts)):
            waived.append(replace(change, waived=Waiver.PROTECTION))
        else:
            message = f"{change.path} sets the tier and what is denied. Only the owner edits it."
            error = HitchError(Code.PROTECTED_PATH, message, "Tell the owner what you need.")
            refused.append(Refusal(change, error))
    verdict = review(workspace, waived)
    return Verdict(verdict.passed, refused + verdict.refused)


def propose(passed: Sequence[Change], summary: str, reasons: Mapping[str, str]) -> Proposal:
    """`passed` is from `approvable`. `reasons` says, by path, why it waits."""
    if len(passed) > MAX_PATHS:
        raise too_large(f"{MAX_PATHS} paths")
    contents = _Contents()
    steps = [contents.step(each) for each in sorted(passed, key=lambda each: each.path.parts)]
    lines = whole(line for step in steps for line in _shown(step, contents.by_sha256, reasons))
    new = {s.after.sha256: contents.by_sha256[s.after.sha256] for s in steps if s.after.sha256}
    return Proposal(Writes(steps=tuple(steps)), summary, lines, new)


def land(
    gate: Gate, workspace: Workspace, writes: Writes, contents: Mapping[str, bytes], summary: str
) -> Record | None:
    with gate.exclusive():
        gate.recover(workspace)
        top = workspace.top()
        changes = [
            Change(
                top.descend(step.path + "/" * (step.after.kind is Kind.DIR)),
                _content(step.after, contents),
                step.before.sha256 or None,
            )
            for step in writes.steps
        ]
        # Policy first: a conflict would tell of the content of a file that is denied by now.
        verdict = approvable(workspace, changes)
        if verdict.refused:
            raise verdict.refused[0].error
        for step in writes.steps:
            _require_unmoved(workspace, step)
        return gate.apply(workspace, verdict.passed, summary)


class _Contents:
    """Each file is read once, so the bytes that are shown are the bytes that are kept."""

    def __init__(self) -> None:
        self.by_sha256: dict[str, bytes] = {}
        self._room = MAX_BYTES

    def step(self, change: Change) -> Step:
        path = change.path
        before = state_at(path.root, path.parts)
        if before.sha256:
            old = open_content(path.root, path.parts, before.kind)
            before = replace(before, sha256=self._keep(old))
        if change.basis_sha256 not in (None, before.sha256):
            raise _conflict(str(path))
        return Step(path.parts, before, self._state(change.after))

    def _state(self, content: Content | None) -> State:
        match content:
            case File():
                return State(Kind.FILE, self._keep(content.open()), content.mode)
            case Link():
                return State(Kind.LINK, self._keep(io.BytesIO(os.fsencode(content.target))))
            case Folder():
                return State(Kind.DIR, mode=content.mode)
        return MISSING

    def _keep(self, stream: BinaryIO) -> str:
        with stream:
            data = stream.read(self._room + 1)
        self._room -= len(data)
        if self._room < 0:
            raise too_large(f"{MAX_BYTES // 2**20} MiB, of old and new files together")
        sha256 = hashlib.sha256(data).hexdigest()
        self.by_sha256[sha256] = data
        return sha256


def _shown(step: Step, contents: Mapping[str, bytes], reasons: Mapping[str, str]) -> Iterator[str]:
    old, new = (contents.get(state.sha256, b"") for state in (step.before, step.after))
    reason = f"  [{reasons[step.path]}]" if step.path in reasons else ""
    yield f"--- {step.path}  ({_described(step.before, old)})"
    yield f"+++ {step.path}  ({_described(step.after, new)}){reason}"
    for line in diff.hunks(_text(step.before, old), _text(step.after, new)):
        yield from line.removesuffix("\n").split("\n")


def _described(state: State, data: bytes) -> str:
    if state.kind is Kind.LINK:
        return f"symlink to {os.fsdecode(data)}"
    plain = f"{state.kind} {state.mode:o}" if state.mode else state.kind.value
    return f"{plain}, binary, {len(data):,} bytes, sha256 {state.sha256}" if 0 in data else plain


def _text(state: State, data: bytes) -> str:
    is_text = state.kind is Kind.FILE and 0 not in data
    return data.decode(errors="surrogateescape") if is_text else ""


def _content(state: State, contents: Mapping[str, bytes]) -> Content | None:
    match state.kind:
        case Kind.FILE:
            return File.holding(contents[state.sha256], state.mode)
        case Kind.LINK:
            return Link(os.fsdecode(contents[state.sha256]))
    return Folder(state.mode) if state.kind is Kind.DIR else None


def _require_unmoved(workspace: Workspace, step: Step) -> None:
    now = state_at(workspace.root, step.parts)
    # Another request may have made the same folder.
    if now != step.before and not (now.kind is step.after.kind is Kind.DIR):
        raise _conflict(step.path)


def _conflict(path: str) -> HitchError:
    message = f"{path} has changed since this was asked for. Nothing was written."
    return HitchError(
        Code.CONFLICT, message, "The change has to be made anew, and asked for again."
    )
