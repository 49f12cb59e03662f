"""Runs the commands of docs/tutorial.md in one shell, and compares what they print with the page.

Each `sh` block is run. If a `text` block follows, it is the expected output, in which `...` stands
for any text. Otherwise the block has to succeed.
"""

import re
import subprocess

from support.appliance import CHECKOUT

STEP = re.compile(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)
ID = re.compile(r"(?:apr|chg)_[0-9a-f]{12}")
END_OF_STEP = "tutorial step exited with "


def run(shell, commands):
    """Returns the exit code of the last command, and the output of all."""
    shell.stdin.write(f"{{\n{commands}}} </dev/null\necho {END_OF_STEP}$?\n")
    shell.stdin.flush()
    output = ""
    for line in shell.stdout:
        before, ended, code = line.partition(END_OF_STEP)
        output += before
        if ended:
            return int(code), output
    raise AssertionError(f"The shell exited:\n{output}")


def match_output(expected, output):
    """Returns the real id for each sample id on the page."""
    pattern = re.escape(expected.strip()).replace(re.escape("..."), ".*")
    pattern = ID.sub(f"({ID.pattern})", pattern.replace(".*\\\n", ".*").replace("\\\n.*", ".*"))
    found = re.search(f"{pattern}$", output.strip(), re.S)
    assert found, f"Expected:\n{expected}\nGot:\n{output}"
    return dict(zip(ID.findall(expected), found.groups(), strict=True))


def test_a_reader_gets_from_the_clone_to_a_reviewed_change(hitch):
    steps = STEP.findall((CHECKOUT / "docs/tutorial.md").read_text())
    real_ids = {}
    with subprocess.Popen(
        ["bash"],
        cwd=CHECKOUT,
        env=hitch.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as shell:
        for commands, expected in steps:
            code, output = run(shell, ID.sub(lambda sample: real_ids[sample[0]], commands))
            if expected:
                real_ids.update(match_output(expected, output))
            else:
                assert code == 0, commands + output

    project = hitch.home / "hitch-tutorial"
    assert "return sum(prices)\n" in (project / "cart.py").read_text()
    assert not (project / ".vscode").exists()
