"""Files for a message: checked by policy and read once. Those bytes are hashed, and are sent."""

import mimetypes
import os
from collections.abc import Container, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import PurePosixPath

from hitch.browser.messages import File
from hitch.errors import Code, HitchError
from hitch.settings import Registration
from hitch.workspace.paths import WorkspacePath, denied
from hitch.workspace.registry import Workspace
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind
from hitch_cli import roots
from hitch_cli.control.gpt.runs import Attachment, Manifest, sha256
from hitch_cli.control.place import Place
from hitch_cli.terminal import one_line

MAX_FILES = 20
MAX_BYTES = 5 * 1024**2


def read(
    place: Place, registered: Sequence[str], names: Sequence[str]
) -> tuple[Manifest, tuple[File, ...]]:
    """`registered` is every workspace's root."""
    root = place.workspace.root.path
    files: dict[str, File] = {}
    with ExitStack() as opened:
        finder = _Finder(place, registered, opened)
        for path in map(finder.find, names):
            if path.location not in files:
                room = MAX_BYTES - sum(len(each.data) for each in files.values())
                files[path.location] = _file(path, room, [each.name for each in files.values()])
    attached = tuple(
        Attachment(
            path=one_line(location),
            relative_path=one_line(location.removeprefix(f"{root}/")),
            uploaded_as=file.name,
            size=len(file.data),
            lines=count_lines(file.data),
            sha256=sha256(file.data),
        )
        for location, file in files.items()
    )
    listing = "".join(f"{each.sha256}  {each.relative_path}\n" for each in attached)
    manifest = Manifest(
        workspace_root=root,
        files=attached,
        total_bytes=sum(each.size for each in attached),
        sha256=sha256(listing.encode()),
    )
    return manifest, tuple(files.values())


def count_lines(data: bytes) -> int:
    return len(data.splitlines())


class _Finder:
    def __init__(self, place: Place, registered: Sequence[str], opened: ExitStack) -> None:
        self._place = place
        self._registered = registered
        self._opened = opened

    def find(self, name: str) -> WorkspacePath:
        name = os.path.expanduser(name)
        try:
            path = walk(self._place.folder, name)
        except HitchError as error:
            if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
                raise
            path = self._beyond(os.path.normpath(os.path.join(self._place.folder.location, name)))
        # Patterns start at a root, so a file is judged from each root that holds it.
        for root in self._registered:
            if root != path.root.path and PurePosixPath(path.location).is_relative_to(root):
                walk(self._top(root), path.location)
        return path

    def _beyond(self, location: str) -> WorkspacePath:
        for given in self._place.workspace.policy.browser.attach_from:
            spelled = os.path.normpath(os.path.expanduser(given))
            real = os.path.realpath(spelled)
            if (root := roots.around(location, (spelled, real))) and os.path.isdir(real):
                self._require_permitted(real)
                try:
                    return walk(self._top(real), os.path.relpath(location, root))
                except HitchError as error:
                    if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
                        raise
        raise HitchError(
            Code.PATH_OUTSIDE_WORKSPACE,
            f"{location} is outside the workspace, or leads out of it.",
            "Only the owner can add a folder, with `browser.attach_from` in their policy.",
        )

    def _require_permitted(self, folder: str) -> None:
        """Rules apply below a root, so `~/.ssh` as a root would never meet the rule about it."""
        policy, host = self._place.workspace.policy, self._place.workspace.host
        if roots.is_within(folder, host.private) or roots.denied_folder(folder, policy, host.home):
            raise denied(folder)

    def _top(self, root: str) -> WorkspacePath:
        own = self._place.workspace
        try:
            other = Workspace(Registration(root=root), own.policy, own.host, own.history)
        except OSError as error:
            message = f"{root} cannot be opened: {error.strerror}."
            raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
        self._opened.callback(other.root.close)
        return other.top()


def _file(path: WorkspacePath, room: int, taken: Container[str]) -> File:
    if path.kind is not Kind.FILE:
        hint = "Name regular files, one by one, from the working directory."
        if path.kind is Kind.MISSING:
            raise HitchError(Code.FILE_NOT_FOUND, f"{path.location} does not exist.", hint)
        raise HitchError(Code.NOT_A_FILE, f"{path.location} is not a regular file.", hint)
    with path.open() as stream:
        data = stream.read(room + 1)
    if len(data) > room:
        message = f"With {path}, the attachments come to more than {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "Attach fewer or smaller files.")
    # ChatGPT is told only names, and two packages may each have an __init__.py.
    plain = one_line(path.name)
    name = next(n for number in count(1) if (n := _numbered(plain, number)) not in taken)
    mime_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return File(name=name, mime_type=mime_type, data=data)


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{number}-{name}"
