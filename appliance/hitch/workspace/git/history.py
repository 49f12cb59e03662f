"""Commits."""

import re

from hitch.errors import Code, HitchError
from hitch.replies import head
from hitch.values import Value
from hitch.workspace.git.private import Git, literal

MAX_LINE_CHARS = 300
MAX_BODY_CHARS = 4000
MAX_PARENTS = 16

# A name or an id, then steps to an ancestor. No option, range, search or `REV:path` fits.
_REF = re.compile(r"(?!.*\.\.)[\w@][\w@./+#=,-]*([~^][0-9]*)*")
_FIELDS = ("%H", "%P", "%an", "%aI", "%s", "%b")


class Commit(Value):
    id: str
    author: str
    date: str
    subject: str


class FullCommit(Commit):
    body: str
    parents: tuple[str, ...]


def recent(git: Git, scope: str, limit: int, skip: int) -> list[Commit]:
    """From HEAD back, those that change something in `scope`."""
    if git.commit_id("HEAD") is None:
        return []
    # With any path at all, git would pass over merges and empty commits.
    paths = [literal(scope)] if git.prefix or scope != "." else []
    found = _log(git, f"--max-count={limit}", f"--skip={skip}", "HEAD", "--", *paths)
    return [Commit(id=c.id, author=c.author, date=c.date, subject=c.subject) for c in found]


def named(git: Git, ref: str) -> FullCommit:
    hint = "Give a branch, a tag, an id from git_log, or such as HEAD~2. A file goes in `path`."
    if not _REF.fullmatch(ref):
        raise HitchError(Code.INVALID_ARGUMENTS, f"{ref!r} is not the name of one commit.", hint)
    # A blob or a tree has no path by which policy could judge it.
    commit_id = git.commit_id(ref)
    if commit_id is None:
        raise HitchError(Code.GIT_FAILED, f"No commit is called {ref!r}.", hint)
    return _log(git, "--max-count=1", commit_id, "--")[0]


def _log(git: Git, *arguments: str) -> list[FullCommit]:
    output = git("log", "-z", f"--format={'%x00'.join(_FIELDS)}", *arguments)
    fields = output.decode(errors="replace").split("\0")[:-1]
    rows = (fields[start : start + len(_FIELDS)] for start in range(0, len(fields), len(_FIELDS)))
    return [
        FullCommit(
            id=commit_id,
            author=_clipped(author, MAX_LINE_CHARS),
            date=date,
            subject=_clipped(subject, MAX_LINE_CHARS),
            body=_clipped(body.strip(), MAX_BODY_CHARS),
            parents=tuple(parents.split()[:MAX_PARENTS]),
        )
        for commit_id, parents, author, date, subject, body in rows
    ]


def _clipped(text: str, budget: int) -> str:
    kept = head(text, budget)
    return text if kept == text else f"{kept}…"
