"""Which commands count as tests, what their runner said, and which failures hint at a secret."""

import shlex

import pytest

from hitch.sandbox.jobs import testing
from hitch.sandbox.report import suggests_hidden_file


@pytest.mark.parametrize(
    "line",
    [
        "pytest -q",
        "/usr/bin/python3.13 -B -m pytest tests/a.py -k 'a or b'",
        "python -m unittest",
        "env CI=1 timeout 60 uv run --frozen pytest",
        "python manage.py test",
        "npm test",
        "npm --prefix web run test:unit",
        "npx vitest run",
        "node --test",
        "cargo test",
        "go test ./...",
        "make -j4 -C lib check",
        "./run_tests.sh",
    ],
)
def test_a_runner_is_known_alone_and_in_a_script(line):
    assert testing.detect_tests(shlex.split(line)) == "decisive"
    assert (
        testing.detect_tests(["bash", "-lc", f"cd a; (make && {line} 2>&1) && echo ok\n"])
        == "decisive"
    )
    for script in (f"{line} | tail", f"{line} || true", f"{line}\necho $?", f"{line} &"):
        assert testing.detect_tests(["sh", "-c", script]) == "masked"
    for script in (f"true || {line}", f"echo $({line})", f"{line} # first\necho second"):
        assert testing.detect_tests(["sh", "-c", script]) == "masked"


@pytest.mark.parametrize(
    "line",
    [
        "echo pytest",
        "test -f a",
        "cat test_a.py",
        "ruff check",
        "pytest --version",
        "pytest --collect-only",
        "cargo test --no-run",
        "make -C tests",
        "make -n test",
        "npm run build",
        "pip show pytest",
        "python -m py_compile test_a.py",
        "python -c pytest",
        "'pytest -q'",
        "sh -c 'echo \"a; pytest\"'",
        "sh -c 'echo \";\" pytest'",
        "sh -c 'true # ; pytest'",
        "sh -c 'cat >a.sh <<E\npytest\nE'",
        "sh -c 'pytest \"'",
    ],
)
def test_a_mention_of_tests_runs_none(line):
    assert testing.detect_tests(shlex.split(line)) is None


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("F.\n=== 1 failed, 1 passed in 0.02s ===\n", "1 failed, 1 passed in 0.02s"),
        ("Ran 3 tests in 0.1s\n\nFAILED (failures=1)\n", "Ran 3 tests; FAILED (failures=1)"),
        ("Tests:       1 failed, 2 total\n", "Tests: 1 failed, 2 total"),
        ("# pass 2\n# fail 0\n", "# pass 2; # fail 0"),
        ("test result: ok. 2 passed; 0 failed; 0 ignored", "test result: ok. 2 passed; 0 failed"),
        ("FAIL\tshop/a\t0.1s\nok  \tshop/b\t0.1s\n", "FAIL shop/a; ok shop/b"),
        ("all is well", None),
    ],
)
def test_the_summary_is_the_runners_own(output, said):
    assert testing.runner_summary(output) == said


@pytest.mark.parametrize(
    ("output", "suggests"),
    [
        ("cat: config.yml: No such file or directory", True),
        ("KeyError: 'DATABASE_URL'", True),
        ("Error: STRIPE_KEY is not set", True),
        ("bad key in /workspace/certs/server.pem.", True),
        ("bad key in /workspace/certs/server.txt.", False),
        ("E   KeyError: 'price'", False),
        ("E   assert MAX_SIZE == 2", False),
        ("NameError: name 'MAX_SIZE' is not defined", False),
        ("sh: 1: exec: pytets: not found", False),
    ],
)
def test_a_failure_suggests_a_hidden_file_whether_or_not_one_has_that_name(tools, output, suggests):
    assert suggests_hidden_file(tools.workspace.top(), output) is suggests
