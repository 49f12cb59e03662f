"""Deciding: the rules in force inside one folder of a workspace."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

from hitch.policy import narrowing
from hitch.policy.patterns import Patterns, compiled, floating, fold, literal
from hitch.policy.schema import Paths, Policy, Tier


@dataclass(frozen=True)
class Rules:
    """Every path given to these methods is relative to the workspace's root."""

    tier: Tier
    # No policy lifts these.
    private: Patterns
    deny: Patterns
    allow: Patterns
    protect: Patterns
    caches: Patterns
    # What makes a path whole. The next three are matched against whole paths.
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
        paths = policy.paths
        own_files = [
            *_inside(root, installation),
            # A workspace inside hitch's own installation is protected whole.
            *("*" for own in installation if PurePosixPath(root).is_relative_to(own)),
        ]
        return cls(
            tier=policy.mode,
            private=compiled((".git", *(p or "*" for p in _inside(root, private)))),
            deny=compiled((*paths.deny, *in_home(root, home, paths.deny_in_home))),
            allow=compiled(paths.allow),
            protect=compiled((*paths.protect, narrowing.CONFIG, narrowing.IGNORE, *own_files)),
            caches=compiled(paths.caches),
            base=f"{root}/".lstrip("/"),
            team_deny=tuple(_team_denials(each, home) for each in policy.team_paths),
            team_protect=tuple(anywhere(each.protect) for each in policy.team_paths),
            tiers=tuple((anywhere([folders]), tier) for folders, tier in policy.workspaces.items()),
        )

    def narrowed(self, prefix: str, config: bytes | None, ignore: bytes | None) -> Self:
        """The rules inside the folder at `prefix`, given its two narrowing files."""
        rules = self
        for folders, tier in self.tiers:
            if folders.covers((self.base + prefix).removesuffix("/"), True):
                rules = replace(rules, tier=rules.tier.narrowed(tier))
        if config is not None:
            mode = narrowing.config(prefix + narrowing.CONFIG, config).chatgpt_mode
            rules = replace(rules, tier=rules.tier.narrowed(mode))
        if ignore is not None:
            patterns = compiled(narrowing.ignored(prefix + narrowing.IGNORE, ignore))
            rules = replace(rules, narrowings=(*rules.narrowings, (prefix, patterns)))
        return rules

    @property
    def denials(self) -> tuple[str, ...]:
        """Equal for two sets of rules only if they deny the same, also after a restart."""
        own = (prefix + patterns.digest for prefix, patterns in self.narrowings)
        team = (patterns.digest for patterns in self.team_deny)
        return (self.private.digest, self.deny.digest, self.allow.digest, *team, *own)

    def denies(self, path: str, is_dir: bool) -> bool:
        """Judge one entry of this folder. The folders above it have been judged on the way."""
        if self.private.decides(path, is_dir):
            return True
        for patterns in self.team_deny:
            if patterns.decides(self.base + path, is_dir):
                return True
        if self.deny.decides(path, is_dir) and not self.allow.grants(path, is_dir):
            return True
        return any(own.decides(path[len(prefix) :], is_dir) for prefix, own in self.narrowings)

    def protects(self, path: str, is_dir: bool) -> bool:
        return self.protect.covers(path, is_dir) or any(
            patterns.covers(self.base + path, is_dir) for patterns in self.team_protect
        )

    def denies_repository(self, path: str, names: Iterable[str]) -> bool:
        """Git's own data holds every secret ever staged, whatever its folder is called."""
        return is_git_folder(names) and not self.allow.grants(path, True)


GIT_FOLDER_MARKS = ("HEAD", "objects", "refs", "commondir")


def is_git_folder(names: Iterable[str]) -> bool:
    """Whether git would take a folder with these entries for a repository, and obey its config."""
    found = {fold(name) for name in names}
    return "head" in found and ("commondir" in found or {"objects", "refs"} <= found)


def anywhere(patterns: Iterable[str]) -> Patterns:
    return compiled(tuple(map(floating, patterns)))


def in_home(root: str, home: str | None, patterns: Sequence[str]) -> list[str]:
    """Patterns that start at the home directory, as patterns that start at `root`."""
    folders = _inside(root, [home] if home else [])
    return [_anchored(folder, pattern) for folder in folders for pattern in patterns]


def _team_denials(paths: Paths, home: str | None) -> Patterns:
    return compiled((*map(floating, paths.deny), *in_home("/", home, paths.deny_in_home)))


def _anchored(folder: str, pattern: str) -> str:
    sign = "!" if pattern.startswith("!") else ""
    return f"{sign}{folder}/{pattern.removeprefix(sign).removeprefix('/')}"


def _inside(root: str, paths: Iterable[str]) -> Iterator[str]:
    """A pattern for each of the host's paths that lies in `root`; "" for the root itself."""
    for path in map(PurePosixPath, paths):
        if path.is_relative_to(root):
            yield literal("/".join(path.relative_to(root).parts)).removesuffix("/")
