"""Files that git stores through a program, as with LFS or git-crypt. That program is not run."""

from collections.abc import Sequence

from hitch.workspace.git.private import Git
from hitch.workspace.git.process import as_records, records


def filtered(git: Git, paths: Sequence[str]) -> set[str]:
    """Those of `paths` whose bytes on disk cannot be compared with what git holds."""
    if not paths:
        return set()
    answer = records(git("check-attr", "--stdin", "-z", "filter", stdin=as_records(paths)))
    values = zip(answer[::3], answer[2::3], strict=True)
    return {path for path, value in values if value not in ("unspecified", "unset")}
