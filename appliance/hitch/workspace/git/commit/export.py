"""A draft's tree as files, for a command to verify."""

from dataclasses import replace
from pathlib import Path

from hitch.workspace.git.commit.draft import Draft
from hitch.workspace.git.entries import blob_sizes, in_tree
from hitch.workspace.git.private import opened
from hitch.workspace.git.process import as_records
from hitch.workspace.git.screen import Screen


def export(draft: Draft, empty: Path) -> Path:
    """Check out the project's permitted files under `empty`. Gives the project's folder there."""
    repository = draft.repository
    project, screen = empty / repository.prefix, Screen(repository.project)
    project.mkdir(parents=True, exist_ok=True)
    with opened(repository) as real:
        # With another work tree, the attributes too are the tree's and not those on disk.
        git = replace(real, work_tree=empty).given(GIT_INDEX_FILE=real.folder / "fresh")
        entries = [entry for entry in in_tree(git, draft.tree) if screen.permits(entry.judged_path)]
        blob_sizes(git, entries)  # For its limits.
        git("read-tree", draft.tree)
        git("checkout-index", "-z", "--stdin", stdin=as_records([entry.path for entry in entries]))
    return project
