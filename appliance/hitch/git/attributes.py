"""Finds the files that git stores through a filter, such as LFS or git-crypt."""

import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from stat import S_ISREG

from hitch.git.private import PrivateGit

MAX_ATTRIBUTES_BYTES = 256 * 1024

_FILE = ".gitattributes"


def find_filtered_files(git: PrivateGit, paths: Sequence[str]) -> set[str]:
    """Returns those of `paths` that git stores through a program.

    That program is not run, so their bytes on disk cannot be compared with what git holds.
    """
    if not paths or not _may_have_filter(git, paths):
        return set()
    answer = git.records("check-attr", "--stdin", "-z", "filter", send=paths)
    values = zip(answer[::3], answer[2::3], strict=True)
    return {path for path, value in values if value not in ("unspecified", "unset")}


def _may_have_filter(git: PrivateGit, paths: Sequence[str]) -> bool:
    """Returns False only if no attributes file that git would read has the word `filter` in it.

    That is the usual case, and it saves a process that takes a fifth of a small diff's time.
    """
    names = {_FILE}
    for path in paths:
        folders = accumulate(f"{name}/" for name in (git.prefix + path).split("/")[:-1])
        names.update(folder + _FILE for folder in folders)
    answers = {name: _mentions_filter(f"{git.work_tree}/{name}") for name in names}
    others = (f"{git.folder}/{name}/attributes" for name in ("info", "git"))
    if any(answers.values()) or any(_mentions_filter(file, follow=True) for file in others):
        return True
    # For a file that is not on disk, git reads the index's version.
    return _may_be_in_index(git, {name for name, answer in answers.items() if answer is None})


def _mentions_filter(file: str, follow: bool = False) -> bool | None:
    """Returns None if the file is missing, and True if it cannot be read whole."""
    try:
        status = os.stat(file, follow_symlinks=follow)
        if not S_ISREG(status.st_mode) or status.st_size > MAX_ATTRIBUTES_BYTES:
            return True
        # Without O_NONBLOCK, a FIFO swapped in for the file would hang the caller.
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
            return b"filter" in stream.read(MAX_ATTRIBUTES_BYTES)
    except FileNotFoundError:
        return None
    except OSError:
        return True


def _may_be_in_index(git: PrivateGit, names: set[str]) -> bool:
    """Git lists the index's attributes files once for each version of the real index."""
    try:
        index = os.readlink(git.folder / "index")
        status = os.stat(index)
    except OSError:
        return True  # This git has its own copy of the index, or there is none.
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    slot = _cache_slot(index, stamp)
    if not slot:
        slot.append(set(git.records("ls-files", "-z", "--full-name", "--", f":(top)*{_FILE}")))
    return not names.isdisjoint(slot[0])


@lru_cache(maxsize=8)
def _cache_slot(index: str, stamp: tuple[int, ...]) -> list[set[str]]:
    """Returns the list that caches the answer for one version of one index."""
    return []
