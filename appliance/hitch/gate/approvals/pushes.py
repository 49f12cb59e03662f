"""Describes what a push would send, and where. The bridge and the host each compute this."""

import os
import re
from collections.abc import Sequence

from hitch.common.errors import Code, HitchError
from hitch.gate.approvals.proposals import HeldPush, Proposal, request_too_large, show_in_full
from hitch.gate.commit.prepare import MODEL_TRAILER
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository, find_repository
from hitch.git.revisions import list_refs
from hitch.workspace.registry import Workspace

MAX_COMMITS = 200

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?\S*")


def require_repository(workspace: Workspace, path: str) -> GitRepository:
    if repository := find_repository(workspace, workspace.resolve(path, follow=False)):
        return repository
    hint = "Give the path of a git repository."
    raise HitchError(Code.PUSH_FAILED, f"{path} is in no git repository.", hint)


def propose_push(repository: GitRepository, remote: str, name: str | None = None) -> Proposal:
    """Returns a proposal to push a branch at its current commit: by default, the one of HEAD."""
    settings = dict(repository.settings())
    url = settings.get(f"remote.{remote}.pushurl") or settings.get(f"remote.{remote}.url")
    if not url:
        names = (found[1] for key in settings if (found := re.fullmatch(r"remote\.(.+)\.url", key)))
        hint = f"Its remotes: {', '.join(names) or 'none'}. Only the owner can add one."
        raise HitchError(Code.PUSH_FAILED, f"The repository has no remote {remote}.", hint)
    with open_git(repository) as git:
        branch, commit = git.branch(), git.head()
        if name:
            if ("heads", name) not in list_refs(git, "refs/heads"):
                message = f"The repository has no branch {name}."
                raise HitchError(Code.PUSH_FAILED, message, "git_status lists the branches.")
            branch, commit = f"refs/heads/{name}", git.commit_id(f"refs/heads/{name}")
        if not (branch and commit and branch.startswith("refs/heads/")):
            message = "HEAD is on no branch, or has no commit yet."
            raise HitchError(Code.PUSH_FAILED, message, "git_status says which.")
        push = HeldPush(
            project=str(repository.project), remote=remote, branch=branch, commit=commit
        )
        lines = describe_push(git, push, [url])
    return Proposal(push, f"Push {branch.removeprefix('refs/heads/')} to {remote}", lines)


def describe_push(git: PrivateGit, push: HeldPush, urls: Sequence[str]) -> list[str]:
    """Returns the lines that the owner is shown: the remote, the branch and each new commit."""
    new = (push.commit, "--not", f"--remotes={push.remote}", "--")
    count = int(git("rev-list", "--count", f"--max-count={MAX_COMMITS + 1}", *new))
    if count > MAX_COMMITS:
        raise request_too_large(f"{MAX_COMMITS} commits")
    log = git("log", "--format=%H %an: %s", "--name-status", "--no-renames", "--cc", *new)
    # Not git's own reading of trailers, which a line in the message can switch off.
    by_model = os.fsdecode(git("rev-list", f"--grep=^{MODEL_TRAILER}: a model", *new)).split()

    def label(line: str) -> str:
        commit, _, rest = line.partition(" ")
        return f"{commit} A model, in the name of {rest}" if commit in by_model else line

    return show_in_full(
        [
            f"Project  {push.project}",
            *(f"Remote   {push.remote}  {strip_credentials(url)}" for url in urls),
            f"Branch   {push.branch}",
            f"Commit   {push.commit}",
            f"{count} commit(s) that {push.remote} did not have at the last fetch:",
            *(f"  {label(line)}" for line in os.fsdecode(log).split("\n") if line),
        ]
    )


def strip_credentials(text: str) -> str:
    """Removes the user name, password and query from URLs, since any of them can be a token."""
    return _CREDENTIALS.sub("", text)
