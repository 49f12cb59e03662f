"""Which of the owner's folders, beside the workspaces, the bridge may read for a toolset."""

import os
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.places import LOANS
from hitch.policy.schema import Policy, Toolset
from hitch.settings import Host, Loan
from hitch.workspace.loans import for_a_loan
from hitch_cli import roots
from hitch_cli.instance import Config, Instance
from hitch_cli.terminal import note

_CONTEXT = "context"


def added(
    host: Host, instance: Instance, config: Config, policy: Policy, engine_socket: str | None
) -> Host:
    """`host` with its loans. With no engine nothing is mounted, and each is read where it is."""
    wanted = [(Toolset.SKILLS, folder) for folder in skill_folders(host, config, policy)]
    if Toolset.CONTEXT in policy.toolsets:
        wanted.append((Toolset.CONTEXT, _context_folder(host, instance, config, policy)))
    loans = []
    for number, (toolset, folder) in enumerate(wanted):
        # A read-only mount does not stop a connection to a socket in it.
        if engine_socket and roots.is_within(engine_socket, [folder]):
            raise _refusal(folder, "it holds Docker's socket, which the bridge must never have")
        place = str(LOANS / str(number)) if engine_socket else folder
        seen_at = place if os.path.isdir(folder) else None
        loans.append(Loan(toolset=toolset, folder=folder, seen_at=seen_at))
    return host.model_copy(update={"loans": tuple(loans)})


def skill_folders(host: Host, config: Config, policy: Policy) -> list[str]:
    named = policy.skills.folders if Toolset.SKILLS in policy.toolsets else ()
    return list(dict.fromkeys(_checked(each, host, config, policy) for each in named))


def _context_folder(host: Host, instance: Instance, config: Config, policy: Policy) -> str:
    """For the owner's GPT.md. A mount of the file alone would miss an edit saved by rename."""
    folder = instance.folder / _CONTEXT
    if os.path.lexists(folder) and not roots.is_present(str(folder)):
        return _checked(str(folder), host, config, policy)
    if not folder.exists():
        folder.mkdir(0o700)
        note(f"Your own instructions for the model go in {folder / 'GPT.md'}")
    return str(folder)


def _checked(named: str, host: Host, config: Config, policy: Policy) -> str:
    spelt = os.path.normpath(os.path.expanduser(named))
    folder = os.path.realpath(spelt)
    if folder.encode(errors="replace").decode() != folder:
        raise _refusal(named, "its path is not UTF-8")
    if folder in ("/", "/root") or _is_a_home(folder, host):
        raise _refusal(named, "it is a home directory, or holds one")
    if any(roots.is_within(folder, [p]) or roots.is_within(p, [folder]) for p in host.private):
        raise _refusal(named, "hitch keeps its own state there")
    if denied := roots.denied_folder(folder, for_a_loan(policy), host.home):
        raise _refusal(named, f"policy hides {denied}")
    for step in (Path(spelt), *Path(spelt).parents):
        # A checkout could otherwise choose what is mounted.
        root = roots.around(os.path.realpath(step.parent), config.roots)
        if root and step.is_symlink() and not roots.around(folder, [root]):
            raise _refusal(named, f"a symlink in the workspace {root} leads to it")
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        note(f"warning: skipping {named}, which {problem}.")
    return folder


def _is_a_home(folder: str, host: Host) -> bool:
    if host.home and roots.is_within(host.home, [folder]):
        return True
    return bool({"/home", "/Users"} & {folder, os.path.dirname(folder)})


def _refusal(folder: str, reason: str) -> HitchError:
    return HitchError(
        Code.POLICY_INVALID,
        f"{folder} cannot be shown to the model: {reason}.",
        "Name a folder that holds nothing else, as in `skills: {folders: [~/.agents/skills]}`.",
    )
