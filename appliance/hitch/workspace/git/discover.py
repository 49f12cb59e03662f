"""On the host: what the bridge needs from outside a workspace in order to run git in it."""

import os
from pathlib import Path

from hitch.policy.patterns import path_below
from hitch.settings import Registration
from hitch.workspace.git.layout import layout_at


def registration(root: Path) -> Registration:
    """`root` is a real path, with no symlink in it."""
    work_tree = work_tree_of(root)
    if work_tree is None:
        return Registration(root=str(root))
    layout = layout_at(work_tree)
    folders = [layout.common_dir] if layout else []
    above = [folder for folder in root.parents if folder.is_relative_to(work_tree)]
    files = [f / name for f in above for name in (".git", ".gitignore", ".gitattributes")]
    return Registration(
        root=str(root),
        git_folders=tuple(str(folder) for folder in folders if not folder.is_relative_to(root)),
        # The engine would follow a symlink, and mount whatever it leads to.
        git_files=tuple(str(file) for file in files if file.is_file() and not file.is_symlink()),
    )


def work_tree_of(root: Path) -> Path | None:
    if os.path.lexists(root / ".git"):
        return root
    home = Path.home().resolve()
    for folder in root.parents:
        # A repository of dotfiles lies above every project, and its history is not theirs.
        if path_below(str(home), str(folder)) is not None:
            return None
        if os.path.lexists(entry := folder / ".git"):
            # Anyone can make a repository in a shared folder such as /tmp.
            return folder if entry.lstat().st_uid == root.stat().st_uid else None
    return None
