"""For each key of a policy: how a ceiling's value narrows the owner's.

Each function takes the owner's value and the ceiling's, and never gives more than either.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hitch.policy.schema import Decision, Tier

Narrower = Callable[[Any, Any], Any]


def is_listed(name: str, patterns: Sequence[str] | None) -> bool:
    """None is no list at all, and so no limit."""
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def _common(own: Sequence[str] | None, top: Sequence[str]) -> tuple[str, ...]:
    """With * as the only wildcard, a pattern that another matches is the narrower of the two."""
    if own is None:
        return tuple(top)
    kept = [each for each in own if is_listed(each, top)]
    kept += [each for each in top if is_listed(each, own) and not is_listed(each, kept)]
    return tuple(kept)


def _theirs(own: object, top: object) -> object:
    """For values that have no order. The machine's ceiling is applied last, so it wins."""
    return top


def _each(stricter: Narrower) -> Narrower:
    def narrower(own: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
        return own | {key: stricter(own.get(key, value), value) for key, value in top.items()}

    return narrower


def _stricter(own: Decision, top: Decision) -> Decision:
    return max(own, top, key=list(Decision).index)


def _further_denials(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    """Puts the ceiling's patterns last, where they outrank the owner's exceptions."""
    added = [each for each in top if not each.startswith("!")]
    return (*(each for each in own if each not in added), *added)


def narrow_allowances(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    """Whether one path pattern lies within another is not decidable by eye, so the text counts."""
    exceptions = [each for each in top if each.startswith("!")]
    kept = [each for each in own if each in top or each.startswith("!")]
    return (*(each for each in kept if each not in exceptions), *(exceptions if kept else ()))


def _folders(own: Sequence[str], top: Sequence[str]) -> tuple[str, ...]:
    def real(folder: str) -> Path:
        return Path(os.path.realpath(os.path.expanduser(folder)))

    return tuple(each for each in own if any(real(each).is_relative_to(real(t)) for t in top))


_LIMITS = (
    *("memory_mb", "cpus", "processes", "scratch_mb", "file_mb", "disk_mb"),
    *("waiting", "running", "queued"),
)

NARROWERS: Mapping[str, Narrower] = {
    "version": _theirs,
    "mode": Tier.narrowed,
    "workspaces": _each(Tier.narrowed),
    "tools": _each(_stricter),
    "toolsets": _common,
    "paths.deny_if_ignored": _further_denials,
    "paths.allow": narrow_allowances,
    "sandbox.requires_engine": max,
    "sandbox.runtime": _theirs,
    "sandbox.view": lambda own, top: own if top == "auto" else top,
    **{f"sandbox.{limit}": min for limit in _LIMITS},
    "sandbox.images": _common,
    "sandbox.packages": _common,
    "sandbox.build_network": lambda own, top: own if top == "host" else top,
    "oauth.redirect_hosts": _common,
    "oauth.metadata_hosts": _common,
    "oauth.metadata_proxy": _theirs,
    "oauth.metadata_ca": _theirs,
    "tunnels.kinds": _common,
    "tunnels.hosts": _common,
    "browser.allowed": min,
    "browser.attach_from": _folders,
    "dispatch.allowed": min,
    "dispatch.minutes": min,
    "skills.folders": _folders,
}
# These become `Policy.team_paths`, which are asked beside the owner's lists.
KEPT_APART = ("paths.deny", "paths.deny_in_home", "paths.protect")
# What a ceiling cannot state, and what to do instead.
OWNERS_ALONE = {
    "extends": "only the keys that it states bind, so list them",
    "paths.allow_in": "its paths.allow governs the owner's entries",
    "paths.allow_committed_in": "its paths.allow governs the owner's entries",
    "paths.caches": "it grants nothing, so leave it to the owner",
    "sandbox.image": "list the permitted ones under sandbox.images",
    "sandbox.dockerfile": "build the image, and list it under sandbox.images",
}
