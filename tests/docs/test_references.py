"""The generated pages match the commands' help and the limits' constants."""

import subprocess
import sys

from support.appliance import CHECKOUT


def test_the_generated_pages_are_current():
    check = [sys.executable, CHECKOUT / "scripts/references.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
