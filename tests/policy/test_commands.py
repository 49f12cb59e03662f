"""`hitch policy check`, `explain` and `allow`, and the schema for editors."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from hitch.common.errors import HitchError
from hitch.common.locations import BUNDLE
from hitch_cli.admin.policy.allow import with_list_item
from hitch_cli.admin.policy.json_schema import policy_json_schema
from support.trees import write

TEAM = """\
paths:
  deny: [config/prod.yml]
  protect: [deploy/]
workspaces: {vendor: readonly}
tools: {git_commit: deny, apply_patch: allow}
toolsets: []
"""
OWN = """\
# Mine.
paths:
  allow:
    - ok.pem  # for the tests
  deny: ["*.db"]
tools:
  apply_patch: ask
  git_commit: allow
"""
FILES = {
    **dict.fromkeys(("a.py", "a.db", "a.sql", "ok.pem", "my key[1].pem", ".ssh/x"), "x"),
    **dict.fromkeys(("config/prod.yml", "deploy/a", "vendor/a", "docs/a", "src/notes"), "x"),
    **dict.fromkeys((".vscode/a", "node_modules/a", "package.json"), "x"),
    **dict.fromkeys(("a.db.bak", "local.ini", ".zshrc"), "x"),
    ".gitignore": "local.ini",
    "src/.c2cignore": "\ufeff# Private\r\nnotes \r\n",
    "docs/.c2c.json": '{\n// chatgptMode: write\n"chatgptMode": "readonly"}',
}


@pytest.fixture
def machine(machine, root):
    write(root, FILES)
    write(machine.home, {".c2cignore": "\n*.sql"})
    (root / "link").symlink_to("a.db")
    machine.set(TEAM, OWN)
    return machine


@pytest.mark.parametrize(
    ("path", "verdict", "origin", "file", "text"),
    [
        ("a.py", "writable", "built-in", "write-exec.yaml", "mode:"),
        ("my key[1].pem", "denied", "built-in", "readonly.yaml", "*.{pem,"),
        (".ssh/x", "denied", "built-in", "readonly.yaml", ".ssh/"),
        ("a.db", "denied", "owner", "own.yaml", "*.db"),
        ("link", "denied", "owner", "own.yaml", "*.db"),
        ("a.sql", "denied", "owner", ".c2cignore", "*.sql"),
        ("config/prod.yml", "denied", "team", "policy.yaml", "prod.yml"),
        ("src/notes", "denied", "workspace", ".c2cignore", "notes"),
        ("deploy/a", "protected", "team", "policy.yaml", "deploy/"),
        (".vscode/a", "protected", "built-in", "readonly.yaml", ".{vscode,"),
        ("vendor/a", "readonly", "team", "policy.yaml", "vendor"),
        ("docs/a", "readonly", "workspace", ".c2c.json", '"readonly"'),
        ("a.db.bak", "denied", "owner", "own.yaml", "*.db"),
        ("local.ini", "denied", "built-in", "readonly.yaml", "local"),
        (".zshrc", "protected", "built-in", None, "dot entry"),
        ("node_modules/a", "protected", "built-in", None, "installed"),
        (".git/config", "denied", "built-in", None, ".git"),
    ],
)
def test_explain_agrees_with_the_tools(machine, root, path, verdict, origin, file, text):
    answer = machine("policy", "explain", root / path)
    rule = answer["rules"][0]
    assert (answer["verdict"], rule["origin"]) == (verdict, origin)
    if file:
        assert Path(rule["file"]).name == file
        assert text in Path(rule["file"]).read_text().splitlines()[rule["line"] - 1]
    else:
        assert text in rule["rule"]
    machine.set(own=OWN.replace("ask", "allow"))
    edit = {"path": path, "action": "update", "oldText": "x", "newText": "y"}
    real = machine.tools().outcome("apply_patch", edits=[edit]).data.get("error")
    assert real in {
        "writable": [None],
        "denied": ["ACCESS_DENIED_SENSITIVE_FILE"],
        "readonly": ["MODE_DISABLED"],
        "protected": ["PROTECTED_PATH", "APPROVAL_REQUIRED"],
    }[verdict]  # fmt: skip


def test_explain_names_an_allowance_and_a_flag(machine):
    machine.set(own=OWN, mode="readonly")
    shown = machine.text("policy", "explain", "ok.pem")
    assert "hitch up --mode readonly  (flag)" in shown
    assert f"paths.allow: ok.pem  (owner: {machine.own_file}, line 4)" in shown
    assert machine("policy", "explain", "run_command")["verdict"] == "off"


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("git_commit", ("deny", "team", 5)),
        ("apply_patch", ("ask", "owner", 7)),
        ("read_file", ("allow", "built-in", None)),
        ("handoff_to_agent", ("off", "team", 6)),
    ],
)
def test_explain_a_tool(machine, tool, expected):
    answer = machine("policy", "explain", tool)
    assert (answer["verdict"], answer["rules"][0]["origin"], answer["rules"][0]["line"]) == expected


def test_explain_follows_a_capability_to_the_rules_that_govern_it(machine):
    machine.set("mode: write-exec", own="toolsets: [python, todo]\ntools: {run_command: ask}")
    names = ("toolpy", "todo_add", "memory_search")
    verdicts = [machine("policy", "explain", name)["verdict"] for name in names]
    assert verdicts == ["ask", "allow", "off"]


def test_allow_adds_one_line_and_reveals_one_file(machine, root):
    write(root, {"my key1.pem": "x"})
    assert machine("policy", "allow", "my key[1].pem", "--everywhere")["changed"]
    added = '    - "/my\\\\ key\\\\[1].pem"\n'
    assert machine.own_file.read_text() == OWN.replace("tests\n", f"tests\n{added}")
    machine.tools()("read_file", path="my key[1].pem")
    machine.tools().error("read_file", path="my key1.pem")
    assert not machine("policy", "allow", "my key[1].pem")["changed"]


def test_allow_makes_a_policy_that_extends_the_chosen_one(machine, root):
    machine.set(policy="strict", mode="readonly")
    assert machine("policy", "allow", root / "ok.pem")["changed"]
    policy = machine.policy
    assert policy.paths.allow_in == {str(root): ("/ok.pem",)}
    assert (policy.paths.allow, policy.mode, policy.sandbox.cpus) == ((), "readonly", 2)


@pytest.mark.parametrize(
    ("team", "path", "said"),
    [
        (TEAM, "config/prod.yml", "hitch/policy.yaml, line 2"),
        ("\npaths: {allow: []}", "a.db", "hitch/policy.yaml, line 2"),
        (TEAM, "src/notes", ".c2cignore, line 2"),
        (TEAM, ".ssh/x", "allowed first"),
    ],
)
def test_an_allowance_that_would_do_nothing_is_refused(machine, root, team, path, said):
    machine.set(team, OWN)
    error = machine("policy", "allow", root / path)["error"]
    assert said in error["message"] + error["hint"]
    assert machine.own_file.read_text() == OWN


@pytest.mark.parametrize(
    "text",
    [
        "mode: write # é",
        "\ufeffpaths: # a\r\n    deny:\r\n    - a # b\r\n# c\r\nmode: write\r\n",
        "paths:\n  allow:\n  - a\n\n  # b\n  deny: []\n",
        "paths:\n  allow: # none\nmode: write\n",
        "paths:\nmode: write\n",
        "mode: write\npaths:\n",
        "paths: {allow: []}",
        "paths: {allow: [a, ] } # b",
        "paths: {deny: [a]}",
        '{"mode": "write"}',
    ],
)
def test_every_byte_of_the_owners_file_stays(text):
    changed = with_list_item("p.yaml", text.encode(), ["paths", "allow"], "/x").decode()
    assert yaml.safe_load(changed)["paths"]["allow"][-1] == "/x"
    remaining = iter(changed)
    assert all(character in remaining for character in text)
    assert changed.count("\r") in (0, changed.count("\n"))


def test_a_list_that_another_key_shares_is_left_alone():
    text = b"paths:\n  allow: &both [a]\n  protect: *both\n"
    with pytest.raises(HitchError, match="cannot add to safely"):
        with_list_item("p.yaml", text, ["paths", "allow"], "/x")


def test_check_reads_the_workspaces_files_too(machine, root):
    assert machine("policy", "check")["ok"]
    write(root, {"docs/.c2c.json": '{\n// chatgptMod: x\n"chatgptMod": "readonly"}'})
    for arguments in ((), (root / "docs/.c2c.json",)):
        assert (
            "docs/.c2c.json, line 3" in machine("policy", "check", *arguments)["error"]["message"]
        )


def test_check_tells_a_ceiling_from_a_policy(machine):
    machine.set(own="extends: strict")
    assert machine("policy", "check", machine.own_file)["ok"]
    assert not machine("policy", "check", "--team", machine.own_file)["ok"]
    machine.set(own="tools: {read_fil: deny}")
    assert "'read_file'?" in machine("policy", "check", machine.own_file)["error"]["message"]


def test_the_schema_is_current_and_describes_every_key():
    schema = json.loads((BUNDLE / "policies/policy.schema.json").read_text())
    assert schema == policy_json_schema(), "python -m hitch_cli.admin.policy.json_schema renews it"
    for section in (schema, *schema["$defs"].values()):
        for name, key in section.get("properties", {}).items():
            assert (key if "description" in key else schema["$defs"][key["$ref"][8:]])[
                "description"
            ], name
    validator = jsonschema.Draft202012Validator(schema)
    for text in (TEAM, OWN, *(file.read_text() for file in BUNDLE.glob("policies/*.yaml"))):
        validator.validate(yaml.safe_load(text))
    for wrong in ({"paths": {"denny": []}}, {"tools": {"x": "deny"}}, {"mode": "root"}):
        assert not validator.is_valid(wrong)


def test_a_misspelt_tool_is_not_taken_for_a_path(machine, root, monkeypatch):
    monkeypatch.chdir(root)
    assert "run_command" in machine("policy", "explain", "run_comand")["error"]["hint"]
    assert machine("policy", "explain", "./run_comand")["verdict"] == "writable"
