"""One stand-in repository, made in an empty folder."""

import os
import re
from pathlib import Path

from hitch.workspace.git.config import Setting, config_text
from hitch.workspace.git.entries import blob_sizes
from hitch.workspace.git.mirror import lineage, patterns
from hitch.workspace.git.mirror.formats import Objects, index_file
from hitch.workspace.git.mirror.packs import Packs
from hitch.workspace.git.mirror.visible import visible
from hitch.workspace.git.private import Git, opened
from hitch.workspace.git.repository import Repository
from hitch.workspace.survey import Survey

# All that is taken from the real config: what counts as a change.
COPIED = re.compile(r"core\.(filemode|symlinks|ignorecase|autocrlf|eol)")
OURS: tuple[Setting, ...] = (
    # In a view, a file has the host's size and time of writing, but not its inode or change time.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    ("core.attributesfile", ".git/info/inherited-attributes"),
    # It lasts for one command.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def build(repository: Repository, survey: Survey, folder: Path, earlier: Path | None) -> None:
    """Packs of the `earlier` stand-in are used again where they fit."""
    real_index = repository.layout.git_dir / "index"
    written_ns = real_index.stat().st_mtime_ns if real_index.exists() else 0
    with opened(repository) as git:
        branch, head = git.branch(), git.head()
        shown = visible(git, survey, head)
        past, present = Objects(git.object_format), Objects(git.object_format)
        # A file that is only intended to be added has this id, which git need not have stored.
        empty = present.add("blob", b"")
        blobs = [entry for entry in shown.committed if entry.id != empty]
        known = {empty, *(entry.id for entry in blobs)}
        blobs += [entry for entry in shown.staged if entry.id not in known]
        sizes = blob_sizes(git, sorted(blobs, key=lambda entry: entry.path))
        refs: dict[str, str] = {}
        if head:
            tree = present.add_tree(shown.committed)
            stand_ins = lineage.add_commits(git, head, tree, past, present)
            refs = dict(lineage.add_tags(git, stand_ins, present))
            refs[branch or "HEAD"] = stand_ins[head]
        packs = Packs(git, folder / "objects", earlier and earlier / "objects")
        packs.copy(sizes)
        packs.write(past)
        packs.write(present)
    files = {
        "HEAD": os.fsencode(f"ref: {branch}\n" if branch else f"{refs.pop('HEAD', '')}\n"),
        "packed-refs": os.fsencode("".join(f"{refs[name]} {name}\n" for name in sorted(refs))),
        "config": os.fsencode(_config(repository, git)),
        "index": index_file(shown.staged, git.object_format),
        "info/exclude": patterns.all_excludes(repository),
        "info/attributes": patterns.own_attributes(repository),
        "info/inherited-attributes": patterns.inherited_attributes(repository),
    }
    (folder / "info").mkdir()
    for name, data in files.items():
        if data:
            (folder / name).write_bytes(data)
    # By this time, git knows the files that may have changed just after it last looked.
    os.utime(folder / "index", ns=(written_ns, written_ns))


def _config(repository: Repository, git: Git) -> str:
    storage = [("core.repositoryformatversion", "0")]
    if git.object_format != "sha1":
        storage = [("core.repositoryformatversion", "1")]
        storage.append(("extensions.objectformat", git.object_format))
    copied = [(key, value) for key, value in repository.settings() if COPIED.fullmatch(key)]
    return config_text([*storage, *copied, *OURS])
