"""Reading a folder that the owner lent to a toolset, by the rules of any workspace."""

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
    return [loan for loan in settings.host.loans if loan.toolset is toolset]


def policy_for_mount(policy: Policy) -> Policy:
    """Naming ~/.agents/skills lifts the owner's own rule about ~/.*, and no other."""
    paths = policy.paths.model_copy(update={"deny_in_home": ()})
    return policy.model_copy(update={"paths": paths})


@contextmanager
def open_mount(
    loan: ReadOnlyMount, settings: Settings, history: WriteHistory
) -> Iterator[WorkspacePath]:
    with closing(_root(loan, settings)) as root:
        host = settings.host
        rules = Rules.at_root(policy_for_mount(settings.policy), root.path, host.home, host.private)
        check = GitContentCheck(Registration(root=root.path), host, history)
        path = WorkspacePath.top(root, rules, check)
        for name in PurePosixPath(loan.folder).relative_to(root.path).parts:
            path = path.child(name, as_dir=True)
        # A mount holds on to a folder that was removed.
        if path.kind is not FileKind.DIR or not os.fstat(root.descriptor).st_nlink:
            raise _missing(loan)
        yield path.fenced()


def _root(loan: ReadOnlyMount, settings: Settings) -> Root:
    """A loan inside a workspace is reached through that, so what the workspace denies holds."""
    if loan.seen_at is None:
        raise _missing(loan)
    holds = PurePosixPath(loan.folder).is_relative_to
    around = [each.root for each in settings.workspaces if holds(each.root)]
    try:
        if around and not any(map(holds, settings.host.private)):
            return Root(max(around, key=len))
        return Root(loan.folder, loan.seen_at)
    except PermissionError as error:
        message = f"The file system does not let the owner's account open {loan.folder}."
        raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
    except OSError as error:
        raise _missing(loan) from error


def _missing(loan: ReadOnlyMount) -> HitchError:
    message = f"{loan.folder} is missing, or was made after hitch started."
    return HitchError(Code.NOT_AVAILABLE, message, "The owner has to make it, and run `hitch up`.")
