"""Finds the file and line of each rule behind a verdict of `hitch policy explain`.

Nothing here decides: it matches the patterns again, one at a time, only to name them.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from hitch.common.locations import BUNDLE
from hitch.common.values import Value
from hitch.policy import folder_config, parsing
from hitch.policy.parsing import PolicyDocument
from hitch.policy.patterns import at_any_depth, compile_patterns, fold, literal_pattern
from hitch.policy.rules import anywhere, from_root, in_home, originals_of_backup
from hitch.policy.spelling import check_pattern, check_restriction
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch_cli.deploy.policy_sources import PolicySources

RuleOrigin = Literal["built-in", "owner", "team", "workspace", "flag"]


class Citation(Value):
    origin: RuleOrigin
    rule: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f": {self.file}, line {self.line}" if self.file else ""
        return f"{self.rule}  ({self.origin}{place})"


# Each pattern as the matcher has it, with its place in a file.
CitedPatterns = list[tuple[str, Citation]]


def cite_tier(sources: PolicySources, path: WorkspacePath | None) -> list[Citation]:
    effective = path.rules.tier if path else sources.policy.mode
    return [citation for tier, citation in _cite_all_tiers(sources, path) if tier == effective]


def _cite_all_tiers(
    sources: PolicySources, path: WorkspacePath | None
) -> Iterator[tuple[str, Citation]]:
    """Yields every tier that is set for this path. The lowest one applies."""
    own, team = own_files(sources), team_files(sources)
    chosen = [] if sources.mode else [each for each in own if each[1].get("mode")][-1:]
    for origin, document in team + chosen:
        yield document.get("mode"), cite_key(origin, document, "mode")
    if sources.mode:
        yield sources.mode, Citation(origin="flag", rule=f"hitch up --mode {sources.mode}")
    yield from _cite_folder_tier("owner", sources.home)
    folders = (
        [each.location for each in path.ancestors() if each.kind is FileKind.DIR] if path else []
    )
    for origin, document in team + own if folders else ():
        for pattern, tier in (document.get("workspaces") or {}).items():
            if anywhere([check_restriction(pattern)]).covers(folders[0].strip("/"), True):
                yield tier, cite_key(origin, document, "workspaces", pattern)
    for folder in folders:
        yield from _cite_folder_tier("workspace", Path(folder))


def cite_denials(
    sources: PolicySources, workspace: Workspace, path: str, asked: str
) -> list[Citation]:
    location = Path(workspace.root.path, path)
    # A symlink, or a name with more of the path after it, is tried as a folder and as a file.
    is_leaf = Path(workspace.root.path, asked) == location and not location.is_symlink()
    for is_dir in [location.is_dir()] if is_leaf else [True, False]:
        if found := list(_matching_denials(sources, workspace, path, is_dir)):
            return found
        for original in originals_of_backup(path):
            if found := list(_matching_denials(sources, workspace, original, is_dir)):
                return [*found, cite_built_in(f"a backup of {original} is denied with it")]
    return _content_denials(sources, workspace, path) or [
        cite_built_in("a folder that holds a git repository's data is denied")
    ]


def _content_denials(sources: PolicySources, workspace: Workspace, path: str) -> list[Citation]:
    rules, files = workspace.top().rules, own_files(sources)
    if rules.allows_as_committed(path):
        listed = _cite_patterns(files, "allow_committed_in", workspace.root.path)
        return [
            cite_built_in("its content is not the committed one"),
            *_matching(listed, path, False),
        ]
    if fold(path.rpartition("/")[0]) in rules.opened:
        return [
            cite_built_in("its folder is denied, but for the files under paths.allow_committed_in")
        ]
    listed = _cite_patterns(files + team_files(sources), "deny_if_ignored")
    for each in (path, *originals_of_backup(path)):
        if found := _matching(listed, each, False):
            return [*found, cite_built_in(f"it is small, and git ignores {each} or once did")]
    return []


def _matching_denials(
    sources: PolicySources, workspace: Workspace, path: str, is_dir: bool
) -> Iterator[Citation]:
    rules, home = workspace.top().rules, workspace.host.home
    if rules.private.decides(path, is_dir):
        yield cite_built_in(".git and hitch's own state are always denied")
    for document in team_files(sources):
        listed = _rewrite_patterns(_cite_patterns([document], "deny"), lambda p: [at_any_depth(p)])
        at_home = _cite_patterns([document], "deny_in_home")
        listed += _rewrite_patterns(at_home, lambda p: in_home("/", home, [p]))
        yield from _matching(listed, rules.base + path, is_dir)
    for folder in reversed(Path(path).parents):
        listed = _cite_ignore_file("workspace", workspace.root.path / folder)
        yield from _matching(listed, str(Path(path).relative_to(folder)), is_dir)
    if not rules.allows(path, is_dir):
        yield from (own := _matching(_own_denials(sources, workspace), path, is_dir))
        if own and _covering(_own_allowances(sources, workspace), path, is_dir):
            for each in sources.ceilings:
                if "paths.allow" in each.stated_keys():
                    yield cite_key("team", each.document, "paths", "allow")


def _own_denials(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    """Returns the owner's deny patterns, without those that a ceiling has removed."""
    files, paths = own_files(sources), sources.policy.paths
    listed = _cite_patterns(files, "deny") + _cite_ignore_file("owner", sources.home)
    at_home = [e for e in _cite_patterns(files, "deny_in_home") if e[0] in paths.deny_in_home]
    effective = [each for each in listed if each[0] in paths.deny]
    root, home = workspace.root.path, workspace.host.home
    denials = _rewrite_patterns(effective, lambda p: from_root(root, [p]))
    return denials + _rewrite_patterns(at_home, lambda p: in_home(root, home, [p]))


def _own_allowances(sources: PolicySources, workspace: Workspace) -> CitedPatterns:
    files, root = own_files(sources), workspace.root.path
    here = (_cite_patterns(files, key, root) for key in ("allow_committed_in", "allow_in"))
    return [*chain(*here), *_cite_patterns(files, "allow")]


def cite_allowances(
    sources: PolicySources, workspace: Workspace, path: WorkspacePath
) -> list[Citation]:
    """Cites the rules that lift a denial which would otherwise hide this path."""
    entry = (str(path), path.kind is FileKind.DIR)
    if path.rules.allows(*entry):
        return _covering(_own_allowances(sources, workspace), *entry)
    return [citation for _, citation in _last_match(_own_denials(sources, workspace), *entry)]


def cite_protections(sources: PolicySources, path: WorkspacePath) -> list[Citation]:
    is_dir, found = path.kind is FileKind.DIR, []
    for document in team_files(sources):
        listed = _rewrite_patterns(
            _cite_patterns([document], "protect"), lambda p: [at_any_depth(p)]
        )
        found += _covering(listed, path.rules.base + str(path), is_dir)
    own = _cite_patterns(own_files(sources), "protect")
    own = _rewrite_patterns(own, lambda pattern: from_root(path.root.path, [pattern]))
    found += _covering(own, str(path), is_dir)
    if found:
        return found
    if installed_folder(path):
        return [cite_built_in("installed dependencies are always protected")]
    if path.rules.protect.covers(str(path), is_dir):
        return [cite_built_in("hitch's installation and policy files are always protected")]
    if path.rules.protects(str(path), is_dir):
        return [cite_built_in("a dot entry is protected unless paths.protect lists it with a !")]
    return [
        cite_built_in("git's configuration or a protected symlink leads here, or it is in a venv")
    ]


def own_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [
        ("built-in" if Path(document.file).parent == BUNDLE / "policies" else "owner", document)
        for document in sources.documents
    ]


def team_files(sources: PolicySources) -> list[tuple[RuleOrigin, PolicyDocument]]:
    return [("team", each.document) for each in sources.ceilings]


def cite_key(origin: RuleOrigin, document: PolicyDocument, *location: str) -> Citation:
    rule = f"{'.'.join(location)}: {document.get(*location)}"
    return Citation(origin=origin, rule=rule, file=document.file, line=document.line(location))


def _cite_patterns(
    files: Iterable[tuple[RuleOrigin, PolicyDocument]], key: str, *below: str
) -> CitedPatterns:
    found, check = [], check_pattern if key.startswith("allow") else check_restriction
    for origin, document in files:
        for text in document.get("paths", key, *below) or ():
            rule, line = f"paths.{key}: {text}", document.line(["paths", key, *below, text])
            pattern = literal_pattern(text) if key == "allow_committed_in" else check(text)
            found.append(
                (pattern, Citation(origin=origin, rule=rule, file=document.file, line=line))
            )
    return found


def _cite_ignore_file(origin: RuleOrigin, folder: Path) -> CitedPatterns:
    if not os.path.lexists(file := folder / folder_config.DENY_FILE):
        return []
    place = str(folder) if origin == "workspace" else None
    lines = enumerate(
        folder_config.parse_deny_file(str(file), parsing.read_policy_file(file), place), start=1
    )
    return [(p, Citation(origin=origin, rule=p, file=str(file), line=line)) for line, p in lines]


def _cite_folder_tier(origin: RuleOrigin, folder: Path) -> Iterator[tuple[str, Citation]]:
    """Yields the tier that a folder's .c2c.json sets, if it sets one."""
    if os.path.lexists(file := folder / folder_config.CONFIG_FILE):
        data = parsing.read_policy_file(file)
        if tier := folder_config.parse_config(str(file), data).chatgpt_mode:
            line = folder_config.line_of(
                parsing.decode_policy_file(str(file), data), ["chatgptMode"]
            )
            rule = f"chatgptMode: {tier}"
            yield tier, Citation(origin=origin, rule=rule, file=str(file), line=line)


def _rewrite_patterns(listed: CitedPatterns, how: Callable[[str], Iterable[str]]) -> CitedPatterns:
    return [(new, citation) for pattern, citation in listed for new in how(pattern)]


def _last_match(listed: CitedPatterns, path: str, is_dir: bool) -> Iterator[tuple[bool, Citation]]:
    """Yields the last pattern that matches this exact entry, if any does."""
    for pattern, citation in reversed(listed):
        if (verdict := compile_patterns((pattern,)).decides(path, is_dir)) is not None:
            yield verdict, citation
            return


def _matching(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    return [citation for verdict, citation in _last_match(listed, path, is_dir) if verdict]


def _covering(listed: CitedPatterns, path: str, is_dir: bool) -> list[Citation]:
    """Cites the patterns that match the entry or a folder above it."""
    above = [str(folder) for folder in Path(path).parents if folder.parts]
    entries = [*((folder, True) for folder in reversed(above)), (path, is_dir)]
    return [citation for entry in entries for citation in _matching(listed, *entry)]


def cite_built_in(rule: str) -> Citation:
    return Citation(origin="built-in", rule=rule)
