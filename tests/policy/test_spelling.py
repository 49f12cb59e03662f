"""A deny rule hides what its author meant, or is refused with its line and the right spelling."""

import json

import pytest

from support.trees import SECRET, write

DENIED = "ACCESS_DENIED_SENSITIVE_FILE"


@pytest.fixture(params=["workspace", "home", "policy"])
def deny(request, machine, root):
    """Writes a pattern on line 3 of each kind of file that can deny."""

    def deny(pattern):
        pattern = pattern.replace("ROOT", str(root).replace(",", "\\,"))
        if request.param == "policy":
            machine.set(own=f"paths:\n  deny:\n    - {json.dumps(pattern)}\n")
        else:
            folder = root if request.param == "workspace" else machine.home
            write(folder, {".c2cignore": f"# Private\nother\n{pattern}\n"})

    return deny


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ('"conf/my prod.yml"', "conf/my prod.yml"),
        ("'conf/prod.yml'", "conf/prod.yml"),
        ("\u201cconf/prod.yml\u201d", "conf/prod.yml"),
        ("*.{yml,yaml}", "conf/prod.yaml"),
        ("conf/{dev, prod}.yml", "conf/prod.yml"),
        ("a{1,2}.txt", "a{1,2}.txt"),
        ("ROOT/conf/prod.yml", "conf/prod.yml"),
        ("ROOT/conf/", "conf/prod.yml"),
        ("\ufeffconf/prod.yml", "conf/prod.yml"),
        ("conf/prod.yml\u200b", "conf/prod.yml"),
        (".csv", "data/customers.csv"),
        ("conf//prod.yml", "conf/prod.yml"),
        ("conf/**.yml", "conf/eu/prod.yml"),
        ("app/[id]/keys.ts", "app/[id]/keys.ts"),
        ("My Notes/", "My Notes/a"),
        ("a\\,b.txt", "a,b.txt"),
    ],
)
def test_it_hides_what_was_meant_and_no_more(machine, root, deny, pattern, path):
    write(root, {path: SECRET, "main.py": "x"})
    deny(pattern)
    assert machine("policy", "check")["ok"]
    tools = machine.tools()
    assert tools.error("read_file", path=path)["error"] == DENIED
    tools("read_file", path="main.py")


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("conf\\*.yml", "write conf/*.yml"),
        ("conf\\\\prod.yml", "write conf/prod.yml"),
        ("C:/code/app/prod.yml", "relative path"),
        ("$HOME/app/prod.yml", "relative path"),
        ("conf/../prod.yml", "relative path"),
        ("a.yml, b.yml", "a line of its own"),
        ("a.yml b.yml", "a line of its own"),
        ("a.yml;b.yml", "a line of its own"),
        ("prod.yml // the passwords", "# before a remark"),
        ("- prod.yml", "item of a list"),
        ('"prod.yml', "quotation mark"),
        (".*\\.yml$", "regular expression"),
        ("my\u00a0notes", "no-break space"),
    ],
)
def test_or_else_it_is_refused(machine, deny, pattern, advice):
    deny(pattern)
    error = machine("policy", "check")["error"]
    assert error["code"] == "POLICY_INVALID"
    assert "line 3: " in error["message"]
    assert advice in error["message"]


@pytest.mark.parametrize(
    ("items", "line", "advice"),
    [
        ("    - a.yml\n      - b.yml", 4, 'starting with "- " in column 5'),
        ("    - a.yml\n     -b.yml", 4, "continues the item of line 3"),
        ("    - a.yml, b.yml", 3, "a line of its own"),
        ("    - '#a.yml'", 3, "write \\#a.yml"),
    ],
)
def test_yaml_that_would_join_or_drop_items_is_refused(machine, items, line, advice):
    machine.set(own=f"paths:\n  deny:\n{items}\n")
    message = machine("policy", "check")["error"]["message"]
    assert f"line {line}: " in message
    assert advice in message


def test_an_absolute_path_from_another_machine_is_refused(machine, root):
    write(root, {".c2cignore": "/Users/ann/app/prod.yml", "Users/ann/app/prod.yml": SECRET})
    message = machine("policy", "check", root / ".c2cignore")["error"]["message"]
    assert "line 1: " in message
    assert "./Users/ann/app/prod.yml" in message
    write(root, {".c2cignore": "./Users/ann/app/prod.yml"})
    assert machine.tools().error("read_file", path="Users/ann/app/prod.yml")["error"] == DENIED


def test_an_absolute_path_through_a_symlink_hides_its_file(machine, root):
    write(root, {"prod.yml": SECRET})
    (machine.home / "app").symlink_to(root)
    machine.set(own=f"paths: {{deny: ['{machine.home}/app/prod.yml']}}")
    assert machine.tools().error("read_file", path="prod.yml")["error"] == DENIED
