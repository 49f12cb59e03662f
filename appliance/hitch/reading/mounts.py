"""Opens a folder that is mounted read-only for a toolset, under the same rules as a workspace."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import PurePosixPath

from hitch.common.errors import Code, HitchError
from hitch.git.hidden_files import GitContentCheck
from hitch.policy.rules import Rules
from hitch.policy.schema import Policy, Toolset
from hitch.policy.settings import ReadOnlyMount, Registration, Settings
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind, Root
from hitch.workspace.write_history import WriteHistory


def mounts_for(toolset: Toolset, settings: Settings) -> list[ReadOnlyMount]:
    return [mount for mount in settings.host.read_only_mounts if mount.toolset is toolset]


def policy_for_mount(policy: Policy) -> Policy:
    """Lifts the rule about ~/.*, and no other: the owner named a folder such as ~/.agents."""
    paths = policy.paths.model_copy(update={"deny_in_home": ()})
    return policy.model_copy(update={"paths": paths})


@contextmanager
def open_mount(
    mount: ReadOnlyMount, settings: Settings, history: WriteHistory
) -> Iterator[WorkspacePath]:
    with closing(_open_root(mount, settings)) as root:
        host = settings.host
        rules = Rules.at_root(policy_for_mount(settings.policy), root.path, host.home, host.private)
        check = GitContentCheck(Registration(root=root.path), host, history)
        path = WorkspacePath.top(root, rules, check)
        for name in PurePosixPath(mount.folder).relative_to(root.path).parts:
            path = path.child(name, as_dir=True)
        # A mount holds on to a folder that was removed.
        if path.kind is not FileKind.DIR or not os.fstat(root.descriptor).st_nlink:
            raise _missing_error(mount)
        yield path.fenced()


def _open_root(mount: ReadOnlyMount, settings: Settings) -> Root:
    """Opens a mount inside a workspace through that workspace, so that its denials hold."""
    if mount.seen_at is None:
        raise _missing_error(mount)
    holds = PurePosixPath(mount.folder).is_relative_to
    around = [each.root for each in settings.workspaces if holds(each.root)]
    try:
        if around and not any(map(holds, settings.host.private)):
            return Root(max(around, key=len))
        return Root(mount.folder, mount.seen_at)
    except PermissionError as error:
        message = f"The file system does not let the owner's account open {mount.folder}."
        raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
    except OSError as error:
        raise _missing_error(mount) from error


def _missing_error(mount: ReadOnlyMount) -> HitchError:
    message = f"{mount.folder} is missing, or was made after hitch started."
    return HitchError(Code.NOT_AVAILABLE, message, "The owner has to make it, and run `hitch up`.")
