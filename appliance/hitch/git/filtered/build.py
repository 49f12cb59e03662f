"""MERGED: write one docstring for this file.

History with its shape, dates and tags, which `git describe` needs, and nothing else.

No message, author or earlier file is copied, so the ids are not the real ones.

Ignore patterns and attributes from outside the project, rewritten to start at the project.

The part of HEAD and of the index that a command may see.

One stand-in repository, made in an empty folder.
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


def add_commits(
    git: PrivateGit, head: str, tree: str, past: NewObjects, present: NewObjects
) -> dict[str, str]:
    """Gives each real id's stand-in. HEAD's holds `tree` and goes into `present`."""
    options = (f"--max-count={MAX_COMMITS}", "--date-order", "--reverse")
    listed = git("log", *options, "--date=format:%z", "--format=%H %ct %cd %P", head, "--")
    nothing, stand_ins = past.add("tree", b""), dict[str, str]()
    for line in listed.decode().splitlines():
        real, seconds, zone, *parents = line.split(" ")
        lines = [
            f"tree {tree if real == head else nothing}",
            *(f"parent {stand_ins[parent]}" for parent in parents if parent in stand_ins),
            *(
                f"{role} {_NOBODY} {seconds or 0} {zone or '+0000'}"
                for role in ("author", "committer")
            ),
            f"\nStand-in for {real[:SHORT_ID_CHARS]}; the git_log tool has the real history\n",
        ]
        stand_ins[real] = (present if real == head else past).add(
            "commit", "\n".join(lines).encode()
        )
    return stand_ins


def add_tags(
    git: PrivateGit, stand_ins: dict[str, str], objects: NewObjects
) -> Iterator[tuple[str, str]]:
    """The ref and the id of each tag in that history. An annotated one stays so."""
    options = (f"--count={MAX_TAGS}", "--sort=-creatordate", f"--format={_TAG_FIELDS}")
    for line in git("for-each-ref", *options, "refs/tags").splitlines():
        name, own, peeled, seconds = os.fsdecode(line).split(" ")
        if target := stand_ins.get(peeled or own):
            if peeled:
                tagger = f"{_NOBODY} {seconds or 0} +0000"
                text = f"object {target}\ntype commit\ntag {name}\ntagger {tagger}\n\nStand-in\n"
                target = objects.add("tag", os.fsencode(text))
            yield f"refs/tags/{name}", target


# Where dependencies appear in a view, whether or not the project ignores them.
DEPENDENCIES = b"/.hitch-env\n.venv\nnode_modules\n"

# A line's sign, its pattern, and the rest.
_IGNORE_LINE = re.compile(r"(!?)(.*?)(/? *)")
_ATTRIBUTES_LINE = re.compile(r"(\s*)(\S*)(.*)")


def files_above(repository: GitRepository, name: str) -> list[Path]:
    """From the top of the work tree down to a workspace that is a subfolder of it."""
    names = _names(repository)
    return [repository.layout.work_tree.joinpath(*names[:n], name) for n in range(len(names))]


def all_excludes(repository: GitRepository) -> bytes:
    own = _rebased(read_excludes(repository), _IGNORE_LINE, _names(repository))
    return own + _inherited(repository, ".gitignore", _IGNORE_LINE) + DEPENDENCIES


def own_attributes(repository: GitRepository) -> bytes:
    """These outrank the project's .gitattributes files."""
    data = read_git_file(repository.layout.common_dir / "info/attributes")
    return _rebased(data, _ATTRIBUTES_LINE, _names(repository))


def inherited_attributes(repository: GitRepository) -> bytes:
    """The project's .gitattributes files outrank these."""
    return _inherited(repository, ".gitattributes", _ATTRIBUTES_LINE)


def _names(repository: GitRepository) -> list[str]:
    return repository.prefix.split("/")[:-1]


def _inherited(repository: GitRepository, name: str, form: re.Pattern[str]) -> bytes:
    return b"".join(
        _rebased(read_git_file(file), form, _names(repository)[depth:])
        for depth, file in enumerate(files_above(repository, name))
        # Git follows none either, and it could lead to a secret.
        if not file.is_symlink()
    )


def _rebased(data: bytes, form: re.Pattern[str], names: Sequence[str]) -> bytes:
    """Without comments, or patterns about the folders beside the project."""
    lines = []
    for line in map(os.fsdecode, data.splitlines()):
        if (match := form.fullmatch(line)) and match[2] and not line.lstrip().startswith("#"):
            sign, pattern, rest = match.groups()
            lines += [f"{sign}{each}{rest}\n" for each in _below(pattern, names)]
    return os.fsencode("".join(lines))


def _below(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """What is left of `pattern` inside the folder that `names` lead to."""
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


@dataclass(frozen=True)
class _VisibleFiles:
    committed: list[TreeEntry]
    staged: list[IndexEntry]


def _select_visible(git: PrivateGit, survey: Scan, head: str | None) -> _VisibleFiles:
    """A hidden file is in neither, so it is not named and does not seem deleted."""
    tree, index = list_tree(git, head), list_index(git)
    screen, hidden = GitPathFilter(survey.project), survey.hidden

    def is_shown(path: str) -> bool:
        # The survey has judged what is on disk, which is nearly everything.
        if survey.kind(path) in (FileKind.FILE, FileKind.LINK):
            return True
        return not _is_within(path, hidden) and screen.permits(path)

    everything = [*tree, *index]
    shown = set(filter(is_shown, {entry.judged_path for entry in everything}))
    committed = [entry for entry in tree if entry.judged_path in shown]
    # As in a diff, a hidden file that was staged under a new name is still known for what it is.
    secrets = {entry.id for entry in everything if entry.judged_path not in shown}
    secrets -= {git.empty_id("blob"), *(entry.id for entry in committed)}
    staged = [entry for entry in index if entry.judged_path in shown and entry.id not in secrets]
    return _VisibleFiles(committed, staged)


def _is_within(path: str, folders: set[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


# All that is taken from the real config: what counts as a change.
COPIED_KEYS = re.compile(r"core\.(filemode|symlinks|ignorecase|autocrlf|eol)")
SANDBOX_SETTINGS: tuple[GitSetting, ...] = (
    # In a view, a file has the host's size and time of writing, but not its inode or change time.
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    ("core.attributesfile", ".git/info/inherited-attributes"),
    # It lasts for one command.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)


def build_repository(
    repository: GitRepository, survey: Scan, folder: Path, earlier: Path | None
) -> None:
    """Packs of the `earlier` stand-in are used again where they fit."""
    real_index = repository.layout.git_dir / "index"
    written_ns = real_index.stat().st_mtime_ns if real_index.exists() else 0
    with open_git(repository) as git:
        branch, head = git.branch(), git.head()
        shown = _select_visible(git, survey, head)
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
            stand_ins = add_commits(git, head, tree, past, present)
            refs = dict(add_tags(git, stand_ins, present))
            refs[branch or "HEAD"] = stand_ins[head]
        packs = PackWriter(git, folder / "objects", earlier and earlier / "objects")
        packs.copy(sizes)
        packs.write(past)
        packs.write(present)
    files = {
        "HEAD": os.fsencode(f"ref: {branch}\n" if branch else f"{refs.pop('HEAD', '')}\n"),
        "packed-refs": os.fsencode("".join(f"{refs[name]} {name}\n" for name in sorted(refs))),
        "config": os.fsencode(_config(repository, git)),
        "index": encode_index(shown.staged, git.object_format),
        "info/exclude": all_excludes(repository),
        "info/attributes": own_attributes(repository),
        "info/inherited-attributes": inherited_attributes(repository),
    }
    (folder / "info").mkdir()
    for name, data in files.items():
        if data:
            (folder / name).write_bytes(data)
    # By this time, git knows the files that may have changed just after it last looked.
    os.utime(folder / "index", ns=(written_ns, written_ns))


def _config(repository: GitRepository, git: PrivateGit) -> str:
    storage = [("core.repositoryformatversion", "0")]
    if git.object_format != "sha1":
        storage = [("core.repositoryformatversion", "1")]
        storage.append(("extensions.objectformat", git.object_format))
    copied = [(key, value) for key, value in repository.settings() if COPIED_KEYS.fullmatch(key)]
    return render_config([*storage, *copied, *SANDBOX_SETTINGS])
