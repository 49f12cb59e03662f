"""Learns which git commands ran in a sandbox, from git's own trace: see api-trace2 in its docs.

The changes alone do not tell `git clean` from `rm`. The trace is untrusted, and can only cause
changes to be withheld.
"""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from pydantic import BaseModel, ValidationError

from hitch.launcher.containers.sandbox import WORK_DIR

# Beyond any of these, git is taken to have done the worst.
MAX_LINE_BYTES = 256 * 1024
MAX_PROCESSES = 256
MAX_OPERANDS = 10_000

_WANTED = re.compile(rb'\{"event":"(start|def_repo|cmd_mode|exit|signal)"')
_GLOBAL_OPTIONS_WITH_VALUE = frozenset({"-C", "-c", "--git-dir", "--work-tree", "--namespace"})
_LETTERS_WITH_VALUE = {"clean": "e", "restore": "s"}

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

# Options after which the operands do not tell which paths a command works on.
_ANY_PATH = frozenset({"-p", "--patch", "-i", "--interactive", "--pathspec-from-file"})
_NEW_BRANCH = frozenset({"-b", "-B", "-c", "-C", "--create", "--force-create", "--orphan"})
_TOP_NAME = PurePosixPath(WORK_DIR).name
_PATTERN = re.compile(r"[*?[\\]|^:")


@dataclass
class GitUse:
    """What git was asked to do in the project."""

    ran: bool = False
    tried_commit: bool = False
    # It checked out another commit, which can undo a few kinds of uncommitted work.
    switched: bool = False
    # It ran a command that can overwrite or delete uncommitted work anywhere.
    discards_all: bool = False
    # It ran one for files or folders of these names. The trace does not say in which folder.
    discarded_names: set[str] = field(default_factory=set)

    def assume_the_worst(self) -> None:
        self.ran = self.discards_all = True

    def may_have_discarded(self, path: str) -> bool:
        return self.discards_all or not self.discarded_names.isdisjoint(path.split("/"))


class _TraceEvent(BaseModel):
    event: str
    # A process's id is its parent's, a slash, and its own.
    sid: str
    argv: list[str] = []
    worktree: str = ""
    name: str = ""


@dataclass(frozen=True)
class _GitCall:
    subcommand: str
    options: Set[str]
    # The other words: revisions and paths.
    operands: Sequence[str]
    # What `checkout` took them for: "branch", "path" or "patch".
    mode: str = ""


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
            if not PurePosixPath(event.worktree).is_relative_to(WORK_DIR):
                self._running.pop(event.sid, None)
        elif event.event == "cmd_mode":
            if call := self._running.get(event.sid):
                self._running[event.sid] = replace(call, mode=event.name)
        elif call := self._running.pop(event.sid, None):
            self._record(call)

    def _record(self, call: _GitCall) -> None:
        use = self._use
        use.ran = True
        use.tried_commit |= call.subcommand == "commit"
        use.switched |= _switches(call)
        if _can_discard(call):
            names = _list_target_names(call)
            use.discarded_names.update(names)
            if not names or len(use.discarded_names) > MAX_OPERANDS:
                use.discards_all, use.discarded_names = True, set()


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
            operands += words
        elif word.startswith("--"):
            options.add(word.partition("=")[0])
            if subcommand == "clean" and "--exclude".startswith(word):
                next(words, None)
        elif word.startswith("-") and word != "-":
            # What follows the -e of `git clean` is a pattern, and the -s of `git restore` a commit.
            letters, takes, value = word[1:].partition(_LETTERS_WITH_VALUE.get(subcommand, "\0"))
            options.update(f"-{letter}" for letter in letters)
            if takes and not value:
                next(words, None)
        else:
            operands.append(word)
    return _GitCall(subcommand, options, operands)


def _switches(call: _GitCall) -> bool:
    """Returns whether the call checks out a commit, other than by making a branch at HEAD."""
    is_switch = call.subcommand in ("checkout", "switch") and call.mode == "branch"
    return is_switch and len(call.operands) > bool(call.options & _NEW_BRANCH)


def _can_discard(call: _GitCall) -> bool:
    options = call.options
    match call.subcommand:
        case "clean":
            return not options & {"-n", "--dry-run"}
        case "checkout":
            return bool(options & _FORCE) or call.mode in ("path", "patch")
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


def _list_target_names(call: _GitCall) -> list[str]:
    """Returns the last name of each path that the call works on, or none if it may be any path."""
    if call.subcommand in ("show", "cat-file"):
        paths = [word.rpartition(":")[2] for word in call.operands if ":" in word]
    elif call.subcommand in ("clean", "restore", "rm", "mv") or call.mode == "path":
        paths = [] if call.options & _ANY_PATH else list(call.operands)
    else:
        return []
    names = [PurePosixPath(path).name[:256] for path in paths]
    is_vague = any(map(_PATTERN.search, paths)) or not {"", "..", _TOP_NAME}.isdisjoint(names)
    return [] if is_vague else names
