"""Decides which paths are denied or protected inside one folder of a workspace."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Self

from hitch.policy import folder_config
from hitch.policy.patterns import (
    Patterns,
    at_any_depth,
    compile_patterns,
    fold,
    literal_pattern,
    path_below,
)
from hitch.policy.schema import Paths, Policy, Tier
from hitch.policy.spelling import relative_to_folder

_COPY = r"(?:ba?k|bkp|backup|old|orig|original|saved?|copy|prev|previous)[._-]?\d*"
_DATE = r"\d{4}-?\d\d-?\d\d[\dT_:-]*"
# What editors, file managers and people add to a name when they keep a copy: at its end, or
# before its extension.
_BACKUP_MARK = re.compile(
    rf"(?:~|\.~\d+~|\.(?:tmp|rej|\d+|gz|zip|bz2|xz))\Z"
    rf"|(?:[._-](?:{_COPY}|{_DATE})|(?: -)? copy(?: \d+)?| ?\(\d+\)| \d)(?=(?:\.\w+)?\Z)",
    re.I,
)
_EDITOR_COPY = re.compile(r"\.(.+)\.(?:sw[a-p]|un~)|#(.+)#", re.I | re.S)


@dataclass(frozen=True)
class Rules:
    """Holds the rules in force in one folder. Its methods take paths from the workspace's root."""

    tier: Tier
    # No policy lifts these.
    private: Patterns
    deny: Patterns
    allow: Patterns
    protect: Patterns
    caches: Patterns
    # The names of settings files, which are hidden when git ignores them.
    deny_if_ignored: Patterns
    # The files that are allowed while they have the committed content, and the denied folders
    # that lead to them. Nothing else in those folders is allowed. Both are folded.
    committed: frozenset[str] = frozenset()
    opened: frozenset[str] = frozenset()
    # The prefix that makes a path absolute. The next three are matched against such paths.
    base: str = ""
    team_deny: tuple[Patterns, ...] = ()
    team_protect: tuple[Patterns, ...] = ()
    tiers: tuple[tuple[Patterns, Tier], ...] = ()
    # Each .c2cignore from the root down, with the prefix of its folder. They are asked one by
    # one, so that a `!` in one cannot lift another's denial.
    narrowings: tuple[tuple[str, Patterns], ...] = ()

    @classmethod
    def at_root(
        cls,
        policy: Policy,
        root: str,
        home: str | None = None,
        private: Sequence[str] = (),
        installation: Sequence[str] = (),
    ) -> Self:
        """Returns a workspace's rules, before its own `.c2c.json` and `.c2cignore` apply."""
        paths = policy.paths
        own_files = [
            *_patterns_inside(root, installation),
            # A workspace inside hitch's own installation is protected whole.
            *("*" for own in installation if path_below(root, own) is not None),
        ]
        protect = (
            *from_root(root, paths.protect),
            folder_config.CONFIG_FILE,
            folder_config.DENY_FILE,
            *own_files,
        )
        rules = cls(
            tier=policy.mode,
            private=compile_patterns(
                (".git", *(p or "*" for p in _patterns_inside(root, private)))
            ),
            deny=compile_patterns(
                (*from_root(root, paths.deny), *in_home(root, home, paths.deny_in_home))
            ),
            allow=compile_patterns((*paths.allow_in.get(root, ()), *paths.allow)),
            protect=compile_patterns(protect),
            caches=compile_patterns(paths.caches),
            deny_if_ignored=compile_patterns(paths.deny_if_ignored),
            base=f"{root}/".lstrip("/"),
            team_deny=tuple(_team_denials(each, home) for each in policy.team_paths),
            team_protect=tuple(anywhere(each.protect) for each in policy.team_paths),
            tiers=tuple((anywhere([folders]), tier) for folders, tier in policy.workspaces.items()),
        )
        committed = frozenset(map(fold, paths.allow_committed_in.get(root, ())))
        above = {str(folder) for path in committed for folder in PurePosixPath(path).parents[:-1]}
        closed = {folder for folder in above if rules.denies(folder, True)}
        opened = (f for f in above if any(path_below(f, each) is not None for each in closed))
        return replace(rules, committed=committed, opened=frozenset(opened))

    def narrowed(self, prefix: str, config: bytes | None, ignore: bytes | None) -> Self:
        """Returns the rules in the folder at `prefix`, given its `.c2c.json` and `.c2cignore`."""
        rules = self
        for folders, tier in self.tiers:
            if folders.covers((self.base + prefix).removesuffix("/"), True):
                rules = replace(rules, tier=rules.tier.narrowed(tier))
        if config is not None:
            mode = folder_config.parse_config(
                prefix + folder_config.CONFIG_FILE, config
            ).chatgpt_mode
            rules = replace(rules, tier=rules.tier.narrowed(mode))
        if ignore is not None:
            folder = f"/{self.base}{prefix}".removesuffix("/")
            patterns = compile_patterns(
                folder_config.parse_deny_file(prefix + folder_config.DENY_FILE, ignore, folder)
            )
            rules = replace(rules, narrowings=(*rules.narrowings, (prefix, patterns)))
        return rules

    def list_denials(self, project: str) -> tuple[str, ...]:
        """Returns values that are equal only for rules that deny the same, across restarts.

        A file that is allowed outside the prefix `project` makes no difference.
        """
        committed = (path for path in self.committed if path.startswith(fold(project)))
        own = (prefix + patterns.digest for prefix, patterns in self.narrowings)
        team = (patterns.digest for patterns in self.team_deny)
        lists = (self.private, self.deny, self.deny_if_ignored, self.allow)
        return (*(each.digest for each in lists), *team, *own, *committed)

    def denies(self, path: str, is_dir: bool) -> bool:
        """Judges one entry of this folder by its name. A backup is denied if its original is.

        The folders above it have been judged on the way.
        """
        if self.denies_name(path, is_dir):
            return True
        return any(self.denies_name(each, is_dir, path) for each in originals_of_backup(path))

    def denies_name(self, path: str, is_dir: bool, backup: str | None = None) -> bool:
        """Judges exactly this name. For a `backup`, only an allowance of the backup counts."""
        if self.private.decides(path, is_dir):
            return True
        for patterns in self.team_deny:
            if patterns.decides(self.base + path, is_dir):
                return True
        is_in_opened = self.opened and fold(path.rpartition("/")[0]) in self.opened
        is_denied = is_in_opened or self.deny.decides(path, is_dir)
        if is_denied and not self.allows(backup or path, is_dir):
            return True
        return any(own.decides(path[len(prefix) :], is_dir) for prefix, own in self.narrowings)

    def allows(self, path: str, is_dir: bool) -> bool:
        is_listed = fold(path) in (self.opened if is_dir else self.committed)
        return is_listed or self.allow.grants(path, is_dir)

    def allows_as_committed(self, path: str) -> bool:
        return bool(self.committed) and fold(path) in self.committed

    def depends_on_content(self, path: str) -> bool:
        """Returns whether a file that `denies` lets through may yet be hidden, by git's state."""
        for each in (path, *originals_of_backup(path)):
            if self.deny_if_ignored.decides(each, False) or self.allows_as_committed(each):
                return not self.allow.grants(path, False)
        return False

    def protects(self, path: str, is_dir: bool) -> bool:
        """Returns whether a write to the entry waits for the owner.

        Programs keep their settings and hooks in dot entries, and new programs appear every year.
        So each dot entry is protected, with all below it, unless a `!` pattern lists it as inert.
        """
        return self.protects_by_name(path, is_dir) or any(
            self.protect.decides(path[: dot.end()], is_dir or dot.end() < len(path)) is None
            for dot in re.finditer(r"(?:^|/)\.[^/]+", path)
        )

    def protects_by_name(self, path: str, is_dir: bool) -> bool:
        return self.protect.covers(path, is_dir) or any(
            patterns.covers(self.base + path, is_dir) for patterns in self.team_protect
        )

    def denies_repository(self, path: str, names: Iterable[str]) -> bool:
        """Returns whether a folder with these entries is git's data, and so is denied.

        That data holds every secret ever staged, whatever the folder is called.
        """
        return is_git_folder(names) and not self.allow.grants(path, True)


GIT_FOLDER_MARKS = ("HEAD", "objects", "refs", "commondir")


def is_git_folder(names: Iterable[str]) -> bool:
    """Returns whether git would take a folder with these entries for a repository.

    Git would then obey the config in it.
    """
    found = {fold(name) for name in names}
    return "head" in found and ("commondir" in found or {"objects", "refs"} <= found)


def originals_of_backup(path: str) -> list[str]:
    """Returns what `path` may be a copy of: `k.pem` for `k.pem.bak`, `.k.pem.swp`, `k copy.pem`."""
    start = path.rfind("/") + 1
    names = _strip_backup_marks(path[start:])
    return [path[:start] + name for name in names] if names else []


@lru_cache(maxsize=4096)
def _strip_backup_marks(name: str) -> tuple[str, ...]:
    """Returns the name after each step, since `db.2024-01-01.sql.bak` may be denied as either."""
    names = [name]
    if found := _EDITOR_COPY.fullmatch(name):
        # Vim's copy of `.npmrc` is `.npmrc.swp`, with no second dot.
        names += [found[2]] if found[2] else [f".{found[1]}", found[1]]
    while found := _BACKUP_MARK.search(last := names[-1], 1):
        names.append(last[: found.start()] + last[found.end() :])
    return tuple(each for each in names[1:] if each.strip("."))


def from_root(root: str, patterns: Iterable[str]) -> Iterator[str]:
    """Yields the patterns, and after one that starts with the path of `root`, the rest of it."""
    for pattern in patterns:
        yield pattern
        if pattern.startswith(("/", "!/")) and (relative := relative_to_folder(pattern, root)):
            yield relative


def anywhere(patterns: Iterable[str]) -> Patterns:
    return compile_patterns(tuple(map(at_any_depth, patterns)))


def in_home(root: str, home: str | None, patterns: Sequence[str]) -> list[str]:
    """Rewrites patterns that start at the home directory to start at `root`."""
    folders = _patterns_inside(root, [home] if home else [])
    return [_anchor(folder, pattern) for folder in folders for pattern in patterns]


def _team_denials(paths: Paths, home: str | None) -> Patterns:
    return compile_patterns(
        (*map(at_any_depth, paths.deny), *in_home("/", home, paths.deny_in_home))
    )


def _anchor(folder: str, pattern: str) -> str:
    sign = "!" if pattern.startswith("!") else ""
    return f"{sign}{folder}/{pattern.removeprefix(sign).removeprefix('/')}"


def _patterns_inside(root: str, paths: Iterable[str]) -> Iterator[str]:
    """Yields a pattern for each of the host's paths that lies in `root`; "" for `root` itself."""
    for path in paths:
        if (inside := path_below(path, root)) is not None:
            yield literal_pattern(inside).removesuffix("/")
