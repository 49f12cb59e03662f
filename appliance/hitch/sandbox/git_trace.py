"""Learns which git commands ran in a sandbox, from git's own trace: see api-trace2 in its docs.

The changes alone do not tell `git clean` from `rm`. The trace is untrusted, and can only cause
changes to be withheld.
"""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import BaseModel, ValidationError

from hitch.launcher.containers.sandbox import VIEW

# Beyond any of these, git is taken to have done the worst.
MAX_LINE_BYTES = 256 * 1024
MAX_PROCESSES = 256
MAX_OPERANDS = 10_000

_WANTED = re.compile(rb'\{"event":"(start|def_repo|exit|signal)"')
_GLOBAL_OPTIONS_WITH_VALUE = frozenset({"-C", "-c", "--git-dir", "--work-tree", "--namespace"})

# Options that make a command overwrite uncommitted work, which it would otherwise refuse to do.
_FORCE = frozenset({"-f", "--force", "--discard-changes"})
_GIVE_UP = frozenset({"--abort", "--skip"})
_DISCARDING_OPTIONS = {
    "am": _GIVE_UP,
    "apply": frozenset({"-R", "--reverse"}),
    "checkout-index": _FORCE,
    "cherry-pick": _GIVE_UP,
    "diff": frozenset({"-R"}),
    "merge": _GIVE_UP,
    "mv": _FORCE,
    "read-tree": frozenset({"-u"}),
    "rebase": _GIVE_UP,
    "reset": frozenset({"--hard", "--merge"}),
    "revert": _GIVE_UP,
    "rm": _FORCE,
    "switch": _FORCE,
}

# Subcommands that work with the files of any commit that they are given.
_TAKE_A_COMMIT = frozenset(
    ["archive", "cat-file", "checkout", "diff", "diff-index", "merge", "read-tree", "reset"]
) | {"restore", "show", "switch"}
# Subcommands that compare commits with their parents, whichever they are given.
_WALK_HISTORY = frozenset(
    ["bisect", "blame", "cherry-pick", "diff-tree", "format-patch", "rebase", "revert"]
)
_LOG_DIFFS = frozenset({"-p", "--patch", "--stat", "--name-only", "--name-status", "-S", "-G"})
_RELATIVE_OR_ID = re.compile(r"[~^]|@\{|\w\.\.|\.\.\w|^[0-9a-f]{7,}$")
_HEAD_OR_INDEX = frozenset({"", "HEAD", "@"})


@dataclass
class GitUse:
    """What git was asked to do in the project."""

    ran: bool = False
    # It ran a command that can overwrite or delete uncommitted work.
    discards: bool = False
    # It asked for the files of a commit other than HEAD, which a filtered repository lacks.
    reads_history: bool = False
    tried_commit: bool = False
    # A checkout or a switch failed, as it does for a branch that only the owner has.
    failed_to_switch: bool = False
    # It ran `git rm --cached`, after which `git clean` deletes committed files.
    untracks: bool = False
    # Words that name another commit if they are tags.
    operands: set[str] = field(default_factory=set)

    def assume_the_worst(self) -> None:
        self.ran = self.discards = self.reads_history = True


class _TraceEvent(BaseModel):
    event: str
    # A process's id is its parent's, a slash, and its own.
    sid: str
    argv: list[str] = []
    worktree: str = ""
    code: int = 0


@dataclass(frozen=True)
class _GitCall:
    subcommand: str
    options: Set[str]
    # The other words, up to any `--`.
    operands: Sequence[str]


class GitTrace:
    def __init__(self) -> None:
        self._use = GitUse()
        self._partial_line = b""
        self._running: dict[str, _GitCall] = {}

    def add(self, untrusted: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + untrusted).split(b"\n")
        if len(self._partial_line) > MAX_LINE_BYTES:
            self._partial_line = b""
            self._use.assume_the_worst()
        for line in filter(_WANTED.match, lines):
            try:
                self._handle(_TraceEvent.model_validate_json(line.decode(errors="replace")))
            except ValidationError:
                self._use.assume_the_worst()

    def take(self) -> GitUse:
        """Returns what git has done since the last call."""
        for call in self._running.values():
            self._record(call)
        use, self._use, self._running = self._use, GitUse(), {}
        return use

    def _handle(self, event: _TraceEvent) -> None:
        if event.event == "start":
            parent = self._running.get(event.sid.rpartition("/")[0])
            if len(self._running) >= MAX_PROCESSES:
                self._use.assume_the_worst()
            # `git stash` runs `reset --hard` and `clean`, but only after it has saved the work.
            elif not (parent and parent.subcommand == "stash"):
                self._running[event.sid] = _parse(event.argv)
        elif event.event == "def_repo":
            # Test suites make repositories of their own under /tmp.
            if not PurePosixPath(event.worktree).is_relative_to(VIEW):
                self._running.pop(event.sid, None)
        elif call := self._running.pop(event.sid, None):
            self._record(call)
            if event.code and call.subcommand in ("checkout", "switch"):
                self._use.failed_to_switch = True

    def _record(self, call: _GitCall) -> None:
        use = self._use
        use.ran = True
        use.tried_commit |= call.subcommand == "commit"
        use.untracks |= call.subcommand == "rm" and "--cached" in call.options
        use.discards |= _can_discard(call)
        use.reads_history |= _reads_history(call)
        if call.subcommand in _TAKE_A_COMMIT and not use.reads_history:
            use.operands.update(word[:256] for word in call.operands)
            use.reads_history = len(use.operands) > MAX_OPERANDS


def _parse(argv: Sequence[str]) -> _GitCall:
    words, subcommand = iter(argv[1:]), ""
    for word in words:
        if word in _GLOBAL_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            subcommand = word
            break
    options, operands = set[str](), list[str]()
    for word in words:
        if word == "--":
            break
        if word.startswith("--"):
            name, _, value = word.partition("=")
            options.add(name)
            operands += [value] if name == "--source" else []
        elif subcommand == "restore" and word.startswith("-s"):
            operands.append(word.removeprefix("-s"))
        elif word.startswith("-"):
            # What follows the -e of `git clean` is a pattern.
            letters = word[1:].partition("e")[0] if subcommand == "clean" else word[1:]
            options.update(f"-{letter}" for letter in letters)
        else:
            operands.append(word)
    return _GitCall(subcommand, options, operands)


def _can_discard(call: _GitCall) -> bool:
    options = call.options
    match call.subcommand:
        case "clean":
            return not options & {"-n", "--dry-run"}
        case "checkout":
            return bool(options & _FORCE) or not options & {"-b", "-B", "--detach"}
        case "restore":
            return bool(options & {"-W", "--worktree"}) or not options & {"-S", "--staged"}
        case "stash":
            return not {"drop", "clear"}.isdisjoint(call.operands[:1])
        # As in `git show HEAD:f > f`.
        case "show" | "cat-file":
            return any(":" in word for word in call.operands)
        # As in `git archive HEAD | tar x`.
        case "archive":
            return True
    return not options.isdisjoint(_DISCARDING_OPTIONS.get(call.subcommand, ()))


def _reads_history(call: _GitCall) -> bool:
    if call.subcommand in ("show", "cat-file"):
        if revisions := {word.partition(":")[0] for word in call.operands if ":" in word}:
            return not revisions <= _HEAD_OR_INDEX
        return call.subcommand == "show" and not call.options & {"-s", "--no-patch", "--quiet"}
    if call.subcommand == "log":
        return not call.options.isdisjoint(_LOG_DIFFS)
    if call.subcommand in _TAKE_A_COMMIT:
        return any(map(_RELATIVE_OR_ID.search, call.operands))
    return call.subcommand in _WALK_HISTORY
