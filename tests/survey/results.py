"""Reads what a test runner printed, and formats the survey's table."""

import re
from dataclasses import dataclass, field

# How pytest, unittest, TAP, Node, Vitest, Jest, AVA, Mocha, CTest and Meson name a failed test.
FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR:?|FAIL:) (?!\()(\S+)|^ *not ok \d+ (.+)|^  \d+\) (.+)"
    r"|^\s+\d+ - (\S+) \((?!Skipped|Disabled)|^ *\d+/\d+ (.+?) +(?:FAIL|TIMEOUT|ERROR) "
    r"|^ *(?:✖|✘|FAIL|●) +(?!failing tests)(.+?)(?: \([\d.]+m?s\))?$",
    re.M,
)
# A project can have pytest leave failures out of its summary. Each still has a heading.
FAILURE_HEADING = re.compile(r"^_{3,} (\w.*) _{3,}$", re.M)
SKIPPED_TESTS = re.compile(
    r"^[= ]*(?:\d+ \w+, )*(\d+) skipped\b.* in [\d.]+s"  # pytest
    r"|^(?:OK|FAILED) \(.*\bskipped=(\d+)"  # unittest
    r"|^ *Tests:? .*?\b(\d+) skipped"  # Jest, Vitest
    r"|^ +(\d+) (?:pending|tests? skipped)$"  # Mocha, AVA
    r"|^(?:#|\u2139) skip(?:ped)?:? +(\d+)$"  # TAP, Node
    r"|^Skipped: +(\d+)"  # Meson
    r"|^test result: .* (\d+) ignored",  # Cargo
    re.M,
)
# CTest gives no count, but a line for each.
SKIPPED_CTEST = re.compile(r"^\s+\d+ - \S+ \((?:Skipped|Disabled)\)", re.M)
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
UNNAMED = "(the run)"
HEADING = (
    "| Project | Build | Test command | At once | After one proposal "
    "| Skipped | Fail in hitch | Only in hitch |\n|---|---|---|---|---|---|---|---|"
)


@dataclass
class Trial:
    build: str = ""
    command: str = ""
    at_once: bool = False
    proposal: dict = field(default_factory=dict)
    passes: bool = False
    # These three are of the last run in hitch.
    hint: str = ""
    skipped: int = 0
    failed: set = field(default_factory=set)
    # Empty where nothing was run without hitch.
    only_in_hitch: str = ""


def list_failed(output):
    text = COLOURS.sub("", output)
    names = {"".join(found).strip() for found in FAILED_TEST.findall(text)}
    return names or set(FAILURE_HEADING.findall(text)) or {UNNAMED}


def count_skipped(output):
    """Adds up the summaries, since one command may run several suites."""
    text = COLOURS.sub("", output)
    counts = (int("".join(found)) for found in SKIPPED_TESTS.findall(text))
    return sum(counts) + len(SKIPPED_CTEST.findall(text))


def compare_failures(failed, plain_code, plain_output):
    """Says which tests failed only in hitch. Two failures without names may have two causes."""
    plain = set() if plain_code == 0 else list_failed(plain_output)
    if plain and UNNAMED in failed | plain:
        return "not comparable"
    return ", ".join(sorted(failed - plain)[:5]) or "none"


def format_row(name, trial):
    proposal = ", ".join(trial.proposal) or "nothing to propose"
    cells = (
        name,
        trial.build,
        f"`{trial.command[:40]}`",
        "passes" if trial.at_once else "fails",
        "" if trial.at_once else f"{'passes' if trial.passes else 'fails'} ({proposal})",
        trial.skipped or "",
        "no test named" if UNNAMED in trial.failed else len(trial.failed) or "",
        trial.only_in_hitch,
    )
    return f"| {' | '.join(str(cell).replace('|', '/') for cell in cells)} |"
