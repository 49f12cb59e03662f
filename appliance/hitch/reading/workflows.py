"""Finds the jobs that run tests in a project's GitHub workflows, to learn what the tests need.

A workflow is untrusted text. It is searched for names, and none of its commands is ever run.
"""

import re
from collections.abc import Iterable

MAX_WORKFLOWS = 20
MAX_WORKFLOW_CHARS = 50_000

_RUNS_TESTS = re.compile(
    r"(?<![\w.-])(?:py\.?test|unittest|tox|nox|ctest|coverage run|jest|vitest|mocha"
    r"|(?:make|just|meson|hatch|pdm|npm|pnpm|yarn|manage\.py|setup\.py)(?: run)? (?:test|check))\b"
)


def list_test_jobs(workflows: Iterable[str]) -> list[str]:
    """Returns the text of each job that runs tests, without comments or continued lines."""
    jobs = []
    for workflow in workflows:
        text = re.sub(r"(?<!\S)#.*", "", f"\n{workflow[:MAX_WORKFLOW_CHARS]}")
        body = text.replace("\\\n", " ").partition("\njobs:")[2]
        if first := re.search(r"^( {1,8})\S", body, re.M):
            jobs += re.split(rf"^{first[1]}(?=\S)", body, flags=re.M)
    return list(filter(_RUNS_TESTS.search, jobs))
