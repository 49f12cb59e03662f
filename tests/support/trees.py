"""Making folders and repositories for tests, and comparing them."""

import os
import stat
import subprocess
from pathlib import Path

SECRET = "dummy-secret-7f3a"


def write(root, files):
    """`files` maps a path to text or bytes."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def git(root, *arguments):
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *arguments]
    # Some repositories are given to another user.
    command[1:1] = ["-c", "safe.directory=*"]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")


def repository(root, files):
    """A repository with `files` in its one commit, whether ignored or not."""
    Path(root).mkdir(parents=True, exist_ok=True)
    git(write(root, files), "init", "-q", "-b", "main")
    git(root, "add", "-Af")
    git(root, "commit", "-qm", "First", "--allow-empty")
    return Path(root)


def commit_files(root, message, files):
    """Commits `files`, whether ignored or not, and returns the id. None deletes a file."""
    for name in (name for name, content in files.items() if content is None):
        git(root, "rm", "-q", "--", name)
    write(root, {name: content for name, content in files.items() if content is not None})
    git(root, "add", "-Af")
    git(root, "commit", "-qm", message, "--allow-empty")
    return git(root, "rev-parse", "HEAD").strip()


def snapshot(root):
    """Every entry under `root`, with its mode and its bytes or target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (
                mode,
                os.readlink(path) if stat.S_ISLNK(mode) else content,
            )
    return found
