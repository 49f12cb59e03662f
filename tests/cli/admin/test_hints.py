"""The hints that `hitch run` prints."""

import re

import pytest

from hitch.environments import hints, status
from hitch.git.filtered.build import HistoryNote
from hitch.sandbox.git_guard import GitHint
from hitch.tools.pipeline import TOOLS_BY_NAME
from hitch_cli.admin.hints import reword_hint


@pytest.mark.parametrize(
    ("hint", "reworded"),
    [
        (f"They are stale: {status.ASK}.", "They are stale: run `hitch env build`."),
        (
            'No redis server runs here. Call request_build(services=["redis"]).',
            "No redis server runs here. Run `hitch env build --service redis`.",
        ),
        (
            'Or call request_build(setup=["npm run build"], extras=["a", "b"]).',
            "Or run `hitch env build --setup 'npm run build' --extra a --extra b`.",
        ),
        ('Give each word apart: ["pytest","-q"].', "Give each word apart: `pytest -q`."),
        ("Changes to it are lost. Use git_commit.", "Changes to it are lost."),
        ("A hard link was split at owner.py.", "A hard link was split at owner.py."),
    ],
)
def test_a_hint_names_the_owners_commands(hint, reworded):
    assert reword_hint(hint) == reworded


@pytest.mark.parametrize(
    "hint", [*GitHint, *HistoryNote, hints._PROGRAM_HINT, status.NO_ENGINE_HINT]
)
def test_a_hint_keeps_its_reason_and_names_no_tool(hint):
    words = set(re.findall(r"\w+", reworded := reword_hint(hint)))
    assert reworded.split()[1] == hint.split()[1].replace("owner's", "repository")
    assert not words & {*TOOLS_BY_NAME, "owner"} - {"draft"}
