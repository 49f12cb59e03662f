"""Gives git a private, temporary .git folder for each call.

Git never reads a repository's own config or hooks, which can name any program. The private folder
has a config that hitch writes, and symlinks to the real data.
"""

import hashlib
import math
import os
import shutil
import tempfile
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hitch.common.programs import require_folder
from hitch.git.process import MAX_SECONDS, run_git, split_records
from hitch.git.repository import (
    GitLayout,
    GitRepository,
    GitSetting,
    read_git_file,
    render_harmless_config,
)

# All that git sees of the real folder, beside HEAD and the excludes.
COMMON_DATA = ("objects", "refs", "packed-refs", "reftable", "shallow", "info/attributes")
WORK_TREE_DATA = ("index", "info/sparse-checkout")


@dataclass(frozen=True)
class PrivateGit:
    """Runs git commands with a private .git folder. Call it with git's arguments."""

    folder: Path
    work_tree: Path
    # From the top of the work tree down to the folder where git runs.
    prefix: str = ""
    object_format: str = "sha1"
    variables: Mapping[str, str] = field(default_factory=dict)
    # By `time.monotonic`. No process runs beyond it.
    deadline: float = math.inf
    # The owner's index. Git may be working on a copy of it.
    real_index: Path | None = None

    def __call__(self, *arguments: str, stdin: bytes = b"", ok: Container[int] = (0,)) -> bytes:
        variables = {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(self.work_tree)}
        variables.update(self.variables)
        cwd = str(self.work_tree / self.prefix)
        return run_git(arguments, cwd, variables, stdin, ok, self.deadline)

    def records(
        self, *arguments: str, send: Iterable[str] = (), ok: Container[int] = (0,)
    ) -> list[str]:
        """Runs a command whose input and output are NUL-terminated records, as with `-z`."""
        stdin = os.fsencode("".join(f"{record}\0" for record in send))
        return split_records(self(*arguments, stdin=stdin, ok=ok))

    def with_env(self, **variables: str | Path) -> Self:
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def with_time_limit(self) -> Self:
        """Returns a git whose processes share the time of one, so that they fit in a tool call."""
        return replace(self, deadline=time.monotonic() + MAX_SECONDS)

    def with_real_refs(self, layout: GitLayout) -> Self:
        """Returns a git that uses the work tree's real HEAD, HEAD lock and reflogs.

        Config and hooks belong to the common folder, which is still the private one.
        """
        index = self.folder / "index"
        return self.with_env(
            GIT_DIR=layout.git_dir, GIT_COMMON_DIR=self.folder, GIT_INDEX_FILE=index
        )

    def branch(self) -> str | None:
        """Returns the full name of the ref that HEAD is on, which need not exist yet."""
        return os.fsdecode(self("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))).rstrip("\n") or None

    def head(self) -> str | None:
        """Returns HEAD's id, or None before the first commit. The object itself may be missing."""
        return self("rev-parse", "--quiet", "--verify", "HEAD", ok=(0, 1)).decode().strip() or None

    def commit_id(self, ref: str) -> str | None:
        asked = f"{ref}^{{commit}}"
        found = self("rev-parse", "--quiet", "--verify", "--end-of-options", asked, ok=(0, 1))
        return found.decode().strip() or None

    def empty_id(self, kind: str) -> str:
        """Returns the id of the empty "tree" or "blob"."""
        return hashlib.new(self.object_format, f"{kind} 0\0".encode()).hexdigest()

    def detach_index(self) -> None:
        """Replaces the link to the real index with a copy, which git may then write."""
        index = self.folder / "index"
        real = index.readlink()
        index.unlink()
        if real.exists():
            # Keep the time: git uses it to find the entries that it has to check again.
            shutil.copy2(real, index)


@contextmanager
def open_git(repository: GitRepository) -> Iterator[PrivateGit]:
    """Opens a repository through a private .git folder that lasts for the `with` block."""
    layout, settings = repository.layout, repository.settings()
    with _private_folder(settings, read_excludes(repository)) as folder:
        (folder / "HEAD").write_bytes(read_git_file(layout.git_dir / "HEAD"))
        for name, target in _list_links(layout):
            os.symlink(target, f"{folder}/{name}")
        object_format = dict(settings).get("extensions.objectformat", "sha1")
        git = PrivateGit(folder, layout.work_tree, repository.prefix, object_format)
        git = replace(git, real_index=layout.git_dir / "index")
        if attributes := repository.host.git_attributes:
            (folder / "git").mkdir()
            (folder / "git/attributes").write_bytes(os.fsencode(attributes))
            git = git.with_env(XDG_CONFIG_HOME=folder)
        # With reftable, a linked worktree keeps HEAD in its own table, and the file is a dummy.
        has_own_table = (
            layout.git_dir != layout.common_dir and (layout.git_dir / "reftable").exists()
        )
        yield git.with_real_refs(layout) if has_own_table else git


@contextmanager
def open_empty_git(
    work_tree: Path, settings: Iterable[GitSetting], patterns: bytes
) -> Iterator[PrivateGit]:
    """Opens an empty repository, which is enough for questions about .gitignore files."""
    with _private_folder(settings, patterns) as folder:
        (folder / "HEAD").write_text("ref: refs/heads/main\n")
        (folder / "objects").mkdir()
        (folder / "refs").mkdir()
        yield PrivateGit(folder, work_tree)


def literal_pathspec(path: str) -> str:
    """Returns a pathspec in which no character is special."""
    return f":(literal){path}"


def read_excludes(repository: GitRepository) -> bytes:
    """Returns the owner's global patterns, then the repository's, which take precedence."""
    own = read_git_file(repository.layout.common_dir / "info/exclude")
    return os.fsencode(repository.host.git_excludes) + b"\n" + own


@contextmanager
def _private_folder(settings: Iterable[GitSetting], patterns: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="hitch-git-") as name:
        folder = Path(name)
        (folder / "config").write_bytes(os.fsencode(render_harmless_config(settings)))
        (folder / "info").mkdir()
        (folder / "info/exclude").write_bytes(patterns)
        yield folder


def _list_links(layout: GitLayout) -> Iterator[tuple[str, str]]:
    with require_folder(git_dir := str(layout.git_dir)):
        split_index = [name for name in os.listdir(git_dir) if name.startswith("sharedindex.")]
    yield from ((name, f"{layout.common_dir}/{name}") for name in COMMON_DATA)
    yield from ((name, f"{layout.git_dir}/{name}") for name in (*WORK_TREE_DATA, *split_index))
