"""A push on the host: of one commit, to one branch, with nothing of the repository's own run.

Git is given the private folder that the bridge uses, which has no hooks and none of the
repository's config. To that come the remote's address, and the owner's settings for transport.
"""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from hitch.approvals import pushes
from hitch.approvals.approval import Push
from hitch.errors import Code, HitchError
from hitch.workspace.git.config import Setting, config_text
from hitch.workspace.git.private import opened
from hitch.workspace.git.process import records
from hitch.workspace.git.repository import Repository
from hitch.workspace.programs import located
from hitch.workspace.registry import Workspace
from hitch_cli.terminal import note

MAX_SECONDS = 600

# Taken from the owner's and the machine's config, never from the repository's.
_TRANSPORT = re.compile(r"(credential|http|ssh|safe)\..+|core\.(sshcommand|askpass|gitproxy)")
_TRANSPORT_VARIABLE = re.compile(r"GIT_(SSH|SSL|ASKPASS|PROXY|HTTP|TERMINAL_PROMPT|EXEC_PATH).*")
# Any other kind of address names a program to run.
_PROTOCOLS = "file:ssh:https:http:git"
_PLAINLY = ("--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_NOT_A_PATH = re.compile(r"[^/]*:")


@dataclass(frozen=True)
class Pushing:
    repository: Repository
    push: Push
    # Read once, so that the addresses that are shown are those that are used.
    urls: tuple[str, ...]
    transport: tuple[Setting, ...]

    @classmethod
    def of(cls, workspace: Workspace, push: Push) -> Self:
        repository = pushes.repository_at(workspace, push.project)
        found = _read(repository, "remote", "get-url", "--push", "--all", "--", push.remote)
        top = repository.layout.work_tree
        urls = tuple(
            url if _NOT_A_PATH.match(url) else os.path.join(top, os.path.expanduser(url))
            for url in os.fsdecode(found).removesuffix("\n").split("\n")
        )
        return cls(repository, push, urls, tuple(_transport(repository)))

    def lines(self) -> list[str]:
        with opened(self.repository) as git:
            return pushes.shown(git, self.push, self.urls)

    def run(self) -> None:
        remote, refspec = self.push.remote, f"{self.push.commit}:{self.push.branch}"
        settings = [*self.transport, *((f"remote.{remote}.url", url) for url in self.urls)]
        with opened(self.repository) as git:
            (config := git.folder / "transport").write_bytes(os.fsencode(config_text(settings)))
            variables = {
                "GIT_DIR": str(git.folder),
                "GIT_CONFIG_GLOBAL": str(config),
                "GIT_CONFIG_NOSYSTEM": "1",
                "GIT_ALLOW_PROTOCOL": _PROTOCOLS,
                "GIT_NO_REPLACE_OBJECTS": "1",
                **{k: v for k, v in os.environ.items() if _TRANSPORT_VARIABLE.fullmatch(k)},
            }
            arguments = ("push", "--porcelain", *_PLAINLY, "--", remote, refspec)
            # Not in the work tree, where a relative name could find a file that a model wrote.
            done = _git(arguments, str(git.folder), variables)
        said = os.fsdecode(done.stderr + done.stdout)
        note(*pushes.without_credentials(said).splitlines())
        if b"\t[rejected]" in done.stdout:
            message = f"{remote} has commits on that branch that this one lacks."
            hint = "Fetch, and merge or rebase. hitch never forces a push."
            raise HitchError(Code.PUSH_FAILED, message, hint)
        if done.returncode:
            raise HitchError(
                Code.PUSH_FAILED, f"The push to {remote} failed.", "Git says why above."
            )


def _transport(repository: Repository) -> Iterator[Setting]:
    """Asked in the repository, since `includeIf` can give it an account of its own."""
    listed = records(_read(repository, "config", "--list", "--show-scope", "-z"))
    for scope, entry in zip(listed[::2], listed[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        # Apple's git calls its own file, which names the keychain, "unknown".
        if scope in ("system", "global", "unknown") and _TRANSPORT.fullmatch(key):
            yield key, value if has_value else "true"


def _read(repository: Repository, *arguments: str) -> bytes:
    """Only for commands that read config, and so start no program."""
    own = {k: v for k, v in os.environ.items() if re.fullmatch("GIT_CONFIG_(GLOBAL|.*SYSTEM)", k)}
    done = _git(arguments, "/", own | {"GIT_DIR": str(repository.layout.git_dir)})
    if done.returncode:
        hint = f"Git says: {pushes.without_credentials(os.fsdecode(done.stderr)).strip()}"
        raise HitchError(Code.PUSH_FAILED, "The remote's settings cannot be read.", hint)
    return done.stdout


def _git(
    arguments: tuple[str, ...], cwd: str, variables: Mapping[str, str]
) -> "subprocess.CompletedProcess[bytes]":
    """A password or a passphrase is still asked for, on the terminal itself."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        return subprocess.run(
            [located("git"), *arguments],
            cwd=cwd,
            env={**inherited, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        message = f"Git was stopped after {MAX_SECONDS} s."
        raise HitchError(
            Code.PUSH_FAILED, message, "Look at the remote before you repeat it."
        ) from error
