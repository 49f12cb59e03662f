"""Recognises test commands and their runners' summaries. In doubt, a command runs no tests."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from hitch.reading.commands.build_tools import CMAKE_BUILD_FOLDER
from hitch.sandbox.jobs.job import RunnerExitCode

MAX_SCRIPT_CHARS = 10_000
MAX_SUMMARY_CHARS = 300
_MAX_WORDS = 40

_SHELL = re.compile(r"(?:ba|da|z)?sh")
# Matches a comment, an operator between commands, or one command. The `&` of `2>&1` is no operator.
_PIECE = re.compile(
    r"\s*#.*|(?P<operator> *(?:\$\(|[;&|()\n])(?:\$\(|[;&|()\s])*)"
    r"""|(?P<command>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[<>]&|&>|(?!\$\(| #)[^;&|()\n])+)"""
)
# What may stand before a runner: assignments, and programs that run another, with their options.
_WRAPPERS = re.compile(
    r"(?:(?:\w+=\S*|env|time|exec|nice|timeout|xvfb-run|npx|bunx|uvx|python[\d.]*|coverage run"
    r"|c8|nyc|cross-env"
    r"|(?:uv|poetry|pdm|hatch|pipenv) run|(?:npm|pnpm|yarn|bundle) exec|(?!-c )-\S+|\d+[smh]?) )*"
)
_TARGET = r"(?:(?:run[_-])?tests?|check)(?:[:_-]\S*)?"
_RUNNER = re.compile(
    r"(?:pytest|py\.test|unittest|nose2|tox|nox|ctest|rspec|phpunit|bats|prove"
    r"|(?:(?:pnpm|yarn) )?(?:jest|vitest|_?mocha|ava|tape?|jasmine|qunit|uvu|borp|playwright test)"
    r"|(?:npm|pnpm|yarn|bun)(?: -\S+| (?:--prefix|--filter|-C|-w) \S+"
    r"| workspace \S+| workspaces(?: foreach)?)*"
    r"(?: run| run-script)? (?:t|(?:test(?:s|only)?|unit|spec|mocha|jest|tap|coverage)(?:[:-]\S+)?)"
    r"|node(?: -\S+)* --test|cargo(?: \+\S+)? (?:test|nextest run)"
    r"|(?:go|deno|dotnet|swift|mix|meson|bazel|hatch|manage\.py|django|django-admin) test"
    r"|cmake --build(?: \S+)* --target (?:test|check)"
    rf"|(?:g?make|just|rake|mvnw?|gradlew?)(?!.* -n )(?: \S+)*? (?<! -C ){_TARGET}"
    r"|(?:(?:ba)?sh )?(?:test_\w+\.py|run[_-]?tests?(?:\.\w+)?|tests?\.sh))(?: |$)"
)
_RUNS_NOTHING = frozenset(
    {"--help", "-h", "--version", "--collect-only", "--co", "--fixtures", "--markers", "--no-run"}
    | {"--list", "-list", "--listTests", "--dry-run", "--just-print", "--notest", "-DskipTests"}
)
_SUMMARY = re.compile(
    r"^[= ]*(\d+ (?:passed|failed|skipped|errors?|deselected|xfailed)\b.*? in [\d.]+s"  # pytest
    r"|no tests ran|Ran \d+ tests?|OK(?: \(.*\))?$|FAILED \(.*\)"  # and unittest
    r"|Tests:? +\d+ .*|\d+ (?:passing|failing)|(?:#|\u2139) (?:pass|fail) \d+"  # JavaScript
    r"|test result: \w+\. \d+ passed; \d+ failed|(?:ok  |FAIL)\t\S+|\d+% tests passed.*)",
    re.M,
)


def detect_tests(argv: Sequence[str]) -> RunnerExitCode | None:
    """Returns what the exit code says about tests, or None if the command runs none."""
    if (script := _find_shell_script(argv)) is None:
        return RunnerExitCode.DECISIVE if _runs_tests(argv) else None
    try:
        return _detect_in_script(script.replace("\\\n", " ").strip())
    except ValueError:  # A quote is left open, so the shell ran nothing.
        return None


def runner_summary(untrusted_output: str) -> str | None:
    """Returns the runner's own summary lines, one for each suite that ran."""
    text = "; ".join(" ".join(line.split()) for line in _SUMMARY.findall(untrusted_output))
    return (text if len(text) <= MAX_SUMMARY_CHARS else "…" + text[-MAX_SUMMARY_CHARS:]) or None


def _find_shell_script(argv: Sequence[str]) -> str | None:
    if _SHELL.fullmatch(PurePosixPath(argv[0]).name):
        for option, word in pairwise(argv[1:_MAX_WORDS]):
            if re.fullmatch(r"-[a-z]*c", option):
                return word if len(word) <= MAX_SCRIPT_CHARS else ""
    return None


def _detect_in_script(script: str) -> RunnerExitCode | None:
    """Judges a script. Its exit code is the tests' only if nothing but `&&` follows them."""
    found, before = None, ""
    for piece in _PIECE.finditer(script):
        if piece["operator"]:
            before = "".join(piece["operator"].split(" "))
            if found and before.strip("()\n") != "&&" and before != ")":
                return RunnerExitCode.MASKED
        elif piece["command"] and "<<" in piece["command"]:
            break  # What follows is text, not commands.
        elif piece["command"] and _runs_tests(shlex.split(piece["command"])):
            if "||" in before or "$(" in before:
                return RunnerExitCode.MASKED
            found = RunnerExitCode.DECISIVE
    return found


def _runs_tests(argv: Sequence[str]) -> bool:
    # A space in a word must not pass for the end of one.
    words = [re.sub(r"\s", "_", word[:200]) for word in argv[:_MAX_WORDS]]
    line = "".join(f"{word if '=' in word else word.rpartition('/')[2]} " for word in words)
    wrappers = _WRAPPERS.match(line)
    is_runner = wrappers is not None and _RUNNER.match(line, wrappers.end()) is not None
    is_runner |= any(w.startswith(CMAKE_BUILD_FOLDER) and "test" in w.lower() for w in words[:1])
    return is_runner and _RUNS_NOTHING.isdisjoint(argv)
