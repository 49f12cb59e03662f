"""Taking what a build made out of its copy of the project. All of it is untrusted."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from hitch.errors import HitchError
from hitch.sandbox.dependencies.parts import TOOLS
from hitch.sandbox.effects import Effect
from hitch.sandbox.views.sifting import sifted
from hitch.sandbox.views.tree import make_folder
from hitch.workspace.root import Kind, Root
from hitch.workspace.survey import Survey, join

_INSTALLED = (".venv", "node_modules")
# Of no use to a command. A new lock file would only stand in its `git status`.
_LITTER = frozenset({".git", "__pycache__", "uv.lock", "poetry.lock", "package-lock.json"})


def move_installed(built: Root, survey: Survey, layer: Path) -> list[str]:
    """Gives the folders that were moved into `layer`."""
    places = (join(folder, name) for folder in survey.folders for name in _INSTALLED)
    roots = [p for p in (TOOLS, *places) if Kind.of(built.look(p.split("/"))) is Kind.DIR]
    roots = [path for path in roots if path.isprintable() and not path.startswith(f"{TOOLS}/")]
    layer.mkdir(parents=True)
    with closing(Root(str(layer))) as target:
        for path in roots:
            *above, name = path.split("/")
            _make_folders(target, built, above)
            with built.folder(above) as source, target.folder(above) as folder:
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)
    return sorted(roots)


def additions(survey: Survey, untrusted: Sequence[Effect]) -> Iterator[Effect]:
    """What is new in the source tree and permitted there. No file of the project's is replaced."""
    permitted, hidden = {"": survey.project}, survey.hidden
    for effect in sifted(untrusted, {TOOLS}):
        folder, _, name = effect.path.rpartition("/")
        is_dir, was = effect.kind is Kind.DIR, survey.kind(effect.path)
        is_new = was is Kind.MISSING and effect.kind not in (Kind.MISSING, Kind.SPECIAL)
        if folder not in permitted or name in _LITTER or effect.path in hidden:
            continue
        try:
            path = permitted[folder].child(name, as_dir=is_dir)
        except HitchError:
            continue
        if is_dir and (is_new or was is Kind.DIR):
            permitted[effect.path] = path
        if is_new:
            yield effect


def link_files(built: Root, added: Sequence[Effect], layer: Path) -> None:
    layer.mkdir()
    with closing(Root(str(layer))) as target:
        for effect in added:
            if effect.kind is Kind.FILE:
                *above, name = effect.path.split("/")
                _make_folders(target, built, above)
                with built.folder(above) as source, target.folder(above) as folder:
                    os.link(name, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)


def _make_folders(target: Root, built: Root, parts: Sequence[str]) -> None:
    """The topmost layer that has a folder lends the view its mode."""
    for depth, name in enumerate(parts):
        status = built.look(parts[: depth + 1])
        with target.folder(parts[:depth]) as folder:
            make_folder(folder, name, status.st_mode if status else 0o755)
