"""Decides which folders can be workspaces."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from hitch.common.errors import Code, HitchError
from hitch.policy.patterns import path_below
from hitch.policy.rules import Rules
from hitch.policy.schema import Policy
from hitch.policy.settings import Host

# A workspace has the same path inside the containers, where it would cover what is there.
_SYSTEM_TREES = (
    *("/bin", "/boot", "/dev", "/etc", "/hitch", "/lib", "/lib32", "/lib64", "/nonexistent"),
    *("/proc", "/run", "/sbin", "/sys", "/usr", "/var/lib/docker", "/var/run", "/private/etc"),
)
_ALLOWED_IN_SYSTEM_TREES = ("/usr/src", "/usr/local/src", "/run/media")
_SYSTEM_FOLDERS = ("/", "/tmp", "/var", "/var/lib", "/var/tmp", "/private", "/private/tmp")
_PICK_A_PROJECT = "Name a project's own folder, as in `hitch up -w ~/code/app`."


def resolve(folder: str) -> str:
    """Returns the real path of a folder that the owner typed."""
    root = os.path.realpath(os.path.expanduser(folder))
    # An empty name is an unset variable in a script, not a wish to share the current folder.
    if not folder or not os.path.isdir(root):
        problem = "it is not a folder" if os.path.exists(root) else "it does not exist"
        raise _invalid_root(folder or '""', problem)
    if root.encode(errors="replace").decode() != root:
        raise _invalid_root(root, "its path is not UTF-8", "Rename it.")
    return root


def is_present(root: str) -> bool:
    """Returns whether the root still exists. A symlink in its place is an unregistered folder."""
    return os.path.isdir(root) and os.path.realpath(root) == root


def check(root: str, policy: Policy, host: Host) -> None:
    """Raises if `root` cannot be a workspace."""
    is_system_tree = is_within(root, _SYSTEM_TREES) and not is_within(
        root, _ALLOWED_IN_SYSTEM_TREES
    )
    if root in _SYSTEM_FOLDERS or is_system_tree:
        raise _invalid_root(root, "it would cover the containers' own system folders")
    if is_within(root, host.private):
        raise _invalid_root(root, "hitch keeps its own state there")
    if denied := denied_folder(root, policy, host.home):
        hint = "Choose another folder, or lift the rule with `paths.allow` in a policy file."
        raise _invalid_root(root, f"policy hides {denied}", hint)
    if not os.access(root, os.R_OK | os.X_OK):
        raise _invalid_root(root, "you may not read it")


def check_excludes_socket(root: str, engine_socket: str) -> None:
    if is_within(engine_socket, [root]):
        raise _invalid_root(root, "it holds Docker's socket, which the bridge must never have")


def innermost(folder: str, roots: Iterable[str]) -> str | None:
    """Returns the innermost of `roots` that holds `folder`."""
    return max((root for root in roots if Path(folder).is_relative_to(root)), key=len, default=None)


def denied_folder(root: str, policy: Policy, home: str | None) -> Path | None:
    """Returns the first folder at or above `root` that the policy denies.

    Rules apply only below a root, so a root inside `.ssh` would never meet the rule about it.
    """
    top = home if home and is_within(root, [home]) else "/"
    rules = Rules.at_root(policy, top, home)
    inside = PurePosixPath(path_below(root, top) or "")
    ancestors = [folder for folder in (*reversed(inside.parents), inside) if folder.parts]
    return next((Path(top, f) for f in ancestors if rules.denies(str(f), True)), None)


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Returns whether `path` is in one of the folders, on a disk that ignores case too."""
    return any(path_below(path, folder) is not None for folder in folders)


def _invalid_root(folder: str, reason: str, hint: str = _PICK_A_PROJECT) -> HitchError:
    return HitchError(Code.INVALID_WORKSPACE, f"{folder} cannot be a workspace: {reason}.", hint)
