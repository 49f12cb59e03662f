"""Builds the filtered repository in an empty folder.

It has the permitted files of HEAD and the index. Its history has the real shape, dates and tags,
which `git describe` needs. No message, author or earlier file is copied, so the commit ids are not
the real ones.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hitch.git.filtered.objects import NewObjects, PackWriter, encode_index
from hitch.git.index import IndexEntry, TreeEntry, check_blob_sizes, list_index, list_tree
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, open_git, read_excludes
from hitch.git.repository import GitRepository, GitSetting, read_git_file, render_config
from hitch.git.status import SHORT_ID_CHARS
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

MAX_COMMITS = 10_000
MAX_TAGS = 10_000

_NOBODY = "hitch <stand-in@hitch.invalid>"
_TAG_FIELDS = "%(refname:strip=2) %(objectname) %(*objectname) %(taggerdate:unix)"

# Where dependencies appear in a view, whether or not the project ignores them.
_DEPENDENCY_EXCLUDES = b"/.hitch-env\n.venv\nnode_modules\n"

# A line's sign, its pattern, and the rest.
_IGNORE_LINE = re.compile(r"(!?)(.*?)(/? *)")
_ATTRIBUTES_LINE = re.compile(r"(\s*)(\S*)(.*)")

# All that is taken from the real config: what counts as a change.
COPIED_KEYS = re.compile(r"core\.(filemode|symlinks|ignorecase|autocrlf|eol)")
SANDBOX_SETTINGS: tuple[GitSetting, ...] = (
    # In a view, a file has the host's size and time of writing, but not its inode or change time.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    ("core.attributesfile", ".git/info/inherited-attributes"),
    # The repository lasts for only one command.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def build_repository(
    repository: GitRepository, scan: Scan, folder: Path, earlier: Path | None
) -> None:
    """Builds the repository in `folder`. Packs of the `earlier` build are reused where they fit."""
    real_index = repository.layout.git_dir / "index"
    written_ns = real_index.stat().st_mtime_ns if real_index.exists() else 0
    with open_git(repository) as git:
        branch, head = git.branch(), git.head()
        shown = _select_visible(git, scan, head)
        past, present = NewObjects(git.object_format), NewObjects(git.object_format)
        # A file that is only intended to be added has this id, which git need not have stored.
        empty = present.add("blob", b"")
        blobs = [entry for entry in shown.committed if entry.id != empty]
        known = {empty, *(entry.id for entry in blobs)}
        blobs += [entry for entry in shown.staged if entry.id not in known]
        sizes = check_blob_sizes(git, sorted(blobs, key=lambda entry: entry.path))
        refs: dict[str, str] = {}
        if head:
            tree = present.add_tree(shown.committed)
            new_ids = _add_commits(git, head, tree, past, present)
            refs = dict(_add_tags(git, new_ids, present))
            refs[branch or "HEAD"] = new_ids[head]
        packs = PackWriter(git, folder / "objects", earlier and earlier / "objects")
        packs.copy(sizes)
        packs.write(past)
        packs.write(present)
    files = {
        "HEAD": os.fsencode(f"ref: {branch}\n" if branch else f"{refs.pop('HEAD', '')}\n"),
        "packed-refs": os.fsencode("".join(f"{refs[name]} {name}\n" for name in sorted(refs))),
        "config": os.fsencode(_render_sandbox_config(repository, git)),
        "index": encode_index(shown.staged, git.object_format),
        "info/exclude": _all_excludes(repository),
        "info/attributes": _own_attributes(repository),
        "info/inherited-attributes": _inherited_attributes(repository),
    }
    (folder / "info").mkdir()
    for name, data in files.items():
        if data:
            (folder / name).write_bytes(data)
    # Git uses this time to find the files that may have changed just after it last looked.
    os.utime(folder / "index", ns=(written_ns, written_ns))


def _render_sandbox_config(repository: GitRepository, git: PrivateGit) -> str:
    storage = [("core.repositoryformatversion", "0")]
    if git.object_format != "sha1":
        storage = [("core.repositoryformatversion", "1")]
        storage.append(("extensions.objectformat", git.object_format))
    copied = [(key, value) for key, value in repository.settings() if COPIED_KEYS.fullmatch(key)]
    return render_config([*storage, *copied, *SANDBOX_SETTINGS])


@dataclass(frozen=True)
class _VisibleFiles:
    committed: list[TreeEntry]
    staged: list[IndexEntry]


def _select_visible(git: PrivateGit, scan: Scan, head: str | None) -> _VisibleFiles:
    """Selects what a command may see of HEAD and the index.

    A hidden file is left out of both, so it is not named and does not seem deleted.
    """
    tree, index = list_tree(git, head), list_index(git)
    path_filter, hidden = GitPathFilter(scan.project), scan.hidden

    def is_shown(path: str) -> bool:
        # The scan has checked what is on disk, which is nearly everything.
        if scan.kind(path) in (FileKind.FILE, FileKind.LINK):
            return True
        return not _is_within(path, hidden) and path_filter.permits(path)

    everything = [*tree, *index]
    shown = set(filter(is_shown, {entry.policy_path for entry in everything}))
    committed = [entry for entry in tree if entry.policy_path in shown]
    # As in a diff, a hidden file that was staged under a new name is still known for what it is.
    secrets = {entry.id for entry in everything if entry.policy_path not in shown}
    secrets -= {git.empty_id("blob"), *(entry.id for entry in committed)}
    staged = [entry for entry in index if entry.policy_path in shown and entry.id not in secrets]
    return _VisibleFiles(committed, staged)


def _is_within(path: str, folders: set[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def _add_commits(
    git: PrivateGit, head: str, tree: str, past: NewObjects, present: NewObjects
) -> dict[str, str]:
    """Adds a placeholder for each commit, and returns the new ids by the real ones.

    Only HEAD's placeholder holds `tree`. It goes into `present`, and the others into `past`.
    """
    options = (f"--max-count={MAX_COMMITS}", "--date-order", "--reverse")
    listed = git("log", *options, "--date=format:%z", "--format=%H %ct %cd %P", head, "--")
    nothing, new_ids = past.add("tree", b""), dict[str, str]()
    for line in listed.decode().splitlines():
        real, seconds, zone, *parents = line.split(" ")
        lines = [
            f"tree {tree if real == head else nothing}",
            *(f"parent {new_ids[parent]}" for parent in parents if parent in new_ids),
            *(
                f"{role} {_NOBODY} {seconds or 0} {zone or '+0000'}"
                for role in ("author", "committer")
            ),
            f"\nStand-in for {real[:SHORT_ID_CHARS]}; the git_log tool has the real history\n",
        ]
        new_ids[real] = (present if real == head else past).add("commit", "\n".join(lines).encode())
    return new_ids


def _add_tags(
    git: PrivateGit, new_ids: dict[str, str], objects: NewObjects
) -> Iterator[tuple[str, str]]:
    """Yields the ref and the id of each tag in that history. An annotated tag stays annotated."""
    options = (f"--count={MAX_TAGS}", "--sort=-creatordate", f"--format={_TAG_FIELDS}")
    for line in git("for-each-ref", *options, "refs/tags").splitlines():
        name, own, peeled, seconds = os.fsdecode(line).split(" ")
        if target := new_ids.get(peeled or own):
            if peeled:
                tagger = f"{_NOBODY} {seconds or 0} +0000"
                text = f"object {target}\ntype commit\ntag {name}\ntagger {tagger}\n\nStand-in\n"
                target = objects.add("tag", os.fsencode(text))
            yield f"refs/tags/{name}", target


def files_above(repository: GitRepository, name: str) -> list[Path]:
    """Returns the path of this name in each folder of the work tree above the workspace."""
    names = _prefix_names(repository)
    return [repository.layout.work_tree.joinpath(*names[:n], name) for n in range(len(names))]


def _all_excludes(repository: GitRepository) -> bytes:
    own = _rebase_patterns(read_excludes(repository), _IGNORE_LINE, _prefix_names(repository))
    return own + _read_inherited(repository, ".gitignore", _IGNORE_LINE) + _DEPENDENCY_EXCLUDES


def _own_attributes(repository: GitRepository) -> bytes:
    """Returns `info/attributes`, which takes precedence over the project's .gitattributes."""
    data = read_git_file(repository.layout.common_dir / "info/attributes")
    return _rebase_patterns(data, _ATTRIBUTES_LINE, _prefix_names(repository))


def _inherited_attributes(repository: GitRepository) -> bytes:
    """Returns the attributes from above the project, which its own files can override."""
    return _read_inherited(repository, ".gitattributes", _ATTRIBUTES_LINE)


def _prefix_names(repository: GitRepository) -> list[str]:
    return repository.prefix.split("/")[:-1]


def _read_inherited(repository: GitRepository, name: str, form: re.Pattern[str]) -> bytes:
    return b"".join(
        _rebase_patterns(read_git_file(file), form, _prefix_names(repository)[depth:])
        for depth, file in enumerate(files_above(repository, name))
        # Git follows none either, and it could lead to a secret.
        if not file.is_symlink()
    )


def _rebase_patterns(data: bytes, form: re.Pattern[str], names: Sequence[str]) -> bytes:
    """Rewrites patterns to start at the project, without comments or those for other folders."""
    lines = []
    for line in map(os.fsdecode, data.splitlines()):
        if (match := form.fullmatch(line)) and match[2] and not line.lstrip().startswith("#"):
            sign, pattern, rest = match.groups()
            lines += [f"{sign}{each}{rest}\n" for each in _rebase_pattern(pattern, names)]
    return os.fsencode("".join(lines))


def _rebase_pattern(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """Yields what is left of `pattern` inside the folder that `names` lead to."""
    if "/" not in pattern or not names:
        yield pattern
        return
    steps = pattern.removeprefix("/").split("/")
    places = {0}
    for name in names:
        # `**` matches no folder, or any number of them.
        places |= {n + 1 for n in places if steps[n] == "**" and n + 1 < len(steps)}
        places = {n + (steps[n] != "**") for n in places if fnmatchcase(name, steps[n])}
        places.discard(len(steps))
    yield from ("/" + "/".join(steps[n:]) for n in sorted(places))
