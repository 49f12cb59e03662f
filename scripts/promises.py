"""Prints the pytest ids of the tests that docs/security.md lists for one promise."""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/security.md"


def read_promises() -> dict[str, list[str]]:
    """Returns the test ids of each row of the table, by the name in its first cell."""
    rows = re.findall(r"^\| *`([\w-]+)`(.*)", PAGE.read_text(encoding="utf-8"), re.M)
    link = re.compile(r"\[`(test_\w+)`\]\(\.\./(tests/[\w/]+\.py)\)")
    promises = {name: [f"{file}::{test}" for test, file in link.findall(row)] for name, row in rows}
    return {name: tests for name, tests in promises.items() if tests}


if __name__ == "__main__":
    promises = read_promises()
    if sys.argv[1] not in promises:
        sys.exit(f"Name one of these promises: {', '.join(promises)}")
    print(*promises[sys.argv[1]])
