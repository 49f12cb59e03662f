"""Oversized input ends in a refusal or an answer, within a little memory and processor time."""

import json
import os
import subprocess
import sys
from pathlib import Path

from hitch.patch.limits import MAX_LINES
from hitch.policy.load import load_owner_policy
from support.oversized import CASES
from support.trees import write


def test_each_oversized_input_ends_as_it_should():
    done = subprocess.run(
        [sys.executable, "-m", "support.oversized"],
        cwd=Path(__file__).parents[1],
        # Each thread's own arena would count against the cap, used or not.
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},
        capture_output=True,
        text=True,
    )
    endings = {name: ending for name, ending, _ in map(json.loads, done.stdout.splitlines())}
    # One that was killed at its limit is missing.
    assert endings == {name: ending for name, (_, ending) in CASES.items()}, done.stderr[-2000:]


def test_a_policy_may_use_aliases(root):
    text = "paths:\n  deny: &private [notes/]\n  protect: *private\n"
    policy = load_owner_policy(str(write(root, {"policy.yaml": text}) / "policy.yaml"), None, root)
    assert "notes/" in {*policy.paths.deny} & {*policy.paths.protect}


def test_a_patch_may_have_all_of_its_lines(tools, root):
    body = "+a\n" * (MAX_LINES - 2)
    tools("apply_patch", patch=f"*** Add File: a\n{body}*** End Patch\n")
    assert (root / "a").read_text() == "a\n" * (MAX_LINES - 2)
