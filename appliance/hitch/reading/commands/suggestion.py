"""Defines a suggested command, and judges the shell text of a script or a Make recipe."""

import re
from enum import StrEnum

from hitch.common.values import Omissible, Value
from hitch.reading.source_folder import SourceFolder

_NEEDS_NETWORK = re.compile(
    r"(?<![\w./-])(?:docker(?:-compose)?|podman|tox|nox|pre-commit|curl|wget|uvx|pipx"
    r"|(?:pip3?|npm|pnpm|yarn|poetry|go|cargo) +install|npm +c?i|go +get|(?:pnpm|yarn) +dlx"
    r"|(?:npm|pnpm|yarn|cargo) +audit|audit-ci|pip-audit)(?![\w./-])"
    # With a version, npx asks the registry.
    r"|\bnpx +(?:-[\w-]{1,30}[ =]+){0,5}[\"']?@?\w[\w./-]{0,200}@"
)
_REWRITES = re.compile(
    r"(?<!\S)(?:--(?:fix|write|apply|apply-unsafe|in-place)(?![\w-]|=false)"
    r"|(?:prettier|gofmt|gofumpt|goimports|shfmt) [^\n;&|]{0,200}?(?<!\S)-l?w\b"
    r"|clang-format\S{0,9} [^\n;&|]{0,200}?(?<!\S)-i\b"
    r"|(?:black|isort|ruff format|(?:cargo|go|dprint|deno) fmt)(?!\S)"
    r"(?![^\n;&|]{0,200}(?:--check|--diff)))"
)
_ONLY_CHECKS = re.compile(
    r"(?<!\S)(?:--(?:check|check-only|diff|dry-run|list-different)\b|biome (?:ci|check|format)\b"
    r"|dprint check|(?:prettier|gofmt|gofumpt|goimports) [^\n;&|]{0,200}?(?<!\S)-[cdl]\b)"
)


class CommandPurpose(StrEnum):
    TEST = "test"
    LINT = "lint"
    FORMAT_CHECK = "format_check"
    # These two rewrite files.
    FORMAT_WRITE = "format_write"
    LINT_FIX = "lint_fix"


class SuggestedCommand(Value):
    purpose: CommandPurpose
    # The arguments of `run_command` that have these names.
    command: list[str]
    cwd: str
    # Why it may not work as it is.
    note: Omissible[str] = None


def suggest(
    folder: SourceFolder, purpose: CommandPurpose, *words: str, note: str | None = None
) -> SuggestedCommand:
    return SuggestedCommand(purpose=purpose, command=list(words), cwd=str(folder.path), note=note)


def needs_network(script: str) -> bool:
    return bool(_NEEDS_NETWORK.search(script))


def classify_linter(script: str) -> CommandPurpose:
    return CommandPurpose.LINT_FIX if _REWRITES.search(script) else CommandPurpose.LINT


def classify_formatter(script: str) -> CommandPurpose:
    """Returns what a formatting script does. In doubt, it rewrites files."""
    only_checks = _ONLY_CHECKS.search(script) and not _REWRITES.search(script)
    return CommandPurpose.FORMAT_CHECK if only_checks else CommandPurpose.FORMAT_WRITE
