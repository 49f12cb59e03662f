"""Collects the commands of a folder, and of the parts of its project that lie below it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from hitch.reading.commands import build_tools, node, python
from hitch.reading.commands.suggestion import CommandPurpose, SuggestedCommand, suggest
from hitch.reading.listing import NoiseFilter
from hitch.reading.source_folder import C_BUILD_FILES, SAMPLE_FOLDERS, SourceFolder

PART_DEPTH = 3
MAX_LEVEL_FOLDERS = 300
MAX_PART_FOLDERS = 30

_MANIFESTS = (
    *python.PYTHON_MANIFESTS,
    *("manage.py", "package.json", "Cargo.toml", "go.mod", "CMakeLists.txt", "meson.build"),
    *build_tools.OTHER_TESTS,
    *build_tools.MAKEFILES,
)


@dataclass(frozen=True)
class FoundCommands:
    # The folder's own come first, then the tests below it, then the rest.
    commands: list[SuggestedCommand]
    # False if a limit ended the search.
    is_complete: bool


def find_commands(top: SourceFolder, noise: NoiseFilter) -> FoundCommands:
    own = _suggest_for(top, [])
    by_folder = {top.path: own}
    below: list[SuggestedCommand] = []
    is_complete = True
    for count, folder in enumerate(_find_parts(top, noise)):
        if folder is None or count == MAX_PART_FOLDERS:
            is_complete = False
            break
        above = [each for step in folder.path.ancestors() for each in by_folder.get(step, [])]
        by_folder[folder.path] = _suggest_for(folder, above)
        below += by_folder[folder.path]
    own = list(node.mark_delegated_fixes(top, own, below))
    tests_below = [each for each in below if each.purpose is CommandPurpose.TEST]
    if not any(each.purpose is CommandPurpose.TEST for each in own):
        own = [*_suggest_fallback_test(top, tests_below), *own]
    others = [each for each in below if each.purpose is not CommandPurpose.TEST]
    return FoundCommands([*own, *tests_below, *others], is_complete and not top.allowance.is_spent)


def _suggest_for(folder: SourceFolder, above: list[SuggestedCommand]) -> list[SuggestedCommand]:
    """Returns one folder's commands. `above` has those of the folders that contain it."""
    # These tools descend into the folders below by themselves.
    covered = {each.command[0] for each in above} & {"cargo", "sh", "mvn", "gradle"}
    if folder.has("Cargo.lock"):
        covered.discard("cargo")
    found = [
        *python.suggest_python(folder),
        *build_tools.suggest_cargo(folder),
        *build_tools.suggest_go(folder),
        *build_tools.suggest_other_tests(folder),
        *node.suggest_node(folder),
        *build_tools.suggest_cmake(folder),
        *build_tools.suggest_meson(folder),
    ]
    # A Makefile mostly wraps the tools above, and one in a subfolder serves the build around it.
    if not any(each.purpose is CommandPurpose.TEST for each in above):
        for each in (*build_tools.suggest_make(folder), *build_tools.suggest_autotools(folder)):
            if all(other.purpose is not each.purpose for other in found):
                found.append(each)
    kept = (each for each in found if each.command[0] not in covered)
    # No build brings Swift, and many a C library has a Package.swift too.
    purposes = list(CommandPurpose)
    return sorted(kept, key=lambda each: (purposes.index(each.purpose), each.command[0] == "swift"))


def _suggest_fallback_test(
    top: SourceFolder, tests_below: list[SuggestedCommand]
) -> Iterator[SuggestedCommand]:
    yield from node.suggest_workspace_test(top, tests_below)
    # A package's tests may be anywhere in it. A C project's Python tests need its build first.
    is_package = top.has(*python.PYTHON_MANIFESTS) and not tests_below
    is_c = top.has(*C_BUILD_FILES)
    if is_package or (python.has_python_tests(top) and not is_c):
        yield suggest(top, CommandPurpose.TEST, *python.PYTEST)
    elif not tests_below:
        for folder in top.subfolders(build_tools.TEST_FOLDERS.__contains__):
            made = chain(build_tools.suggest_cmake(folder), build_tools.suggest_make(folder))
            yield from islice((each for each in made if each.purpose is CommandPurpose.TEST), 1)


def _find_parts(top: SourceFolder, noise: NoiseFilter) -> Iterator[SourceFolder | None]:
    """Yields the folders with a manifest, level by level, and then None if some were not tried."""
    level, is_cut = [top], False
    for _ in range(PART_DEPTH):
        children = (child for folder in level for child in folder.subfolders(_may_hold_parts))
        found = {child.path: child for child in islice(children, MAX_LEVEL_FOLDERS)}
        is_cut |= len(found) == MAX_LEVEL_FOLDERS
        level = []
        for path in noise.without(list(found)):
            if top.allowance.is_spent:
                yield None
                return
            if not found[path].is_repository:
                level.append(found[path])
                if found[path].has(*_MANIFESTS):
                    yield found[path]
    if is_cut:
        yield None


def _may_hold_parts(name: str) -> bool:
    return not name.startswith(".") and name not in SAMPLE_FOLDERS
