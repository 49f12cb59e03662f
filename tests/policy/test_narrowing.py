"""`.c2c.json` and `.c2cignore` inside a workspace."""

import os

import pytest

from hitch.policy.load import builtin_policy
from hitch.policy.schema import Tier
from support.local import Tools
from support.trees import SECRET, snapshot, write

READONLY = '{"chatgptMode": "readonly"}'


def reading(tools, path):
    return tools.outcome("read_file", path=path).data.get("error", "ok")


def writing(tools, path):
    edits = [{"path": path, "action": "create", "newText": "x"}]
    return tools.outcome("apply_patch", edits=edits).data.get("error", "ok")


def test_an_ignore_file_counts_from_the_next_call(root, tools):
    write(root, {"a.txt": SECRET, "b.txt": "b"})
    assert reading(tools, "a.txt") == "ok"
    write(root, {".c2cignore": "a.txt"})
    assert reading(tools, "a.txt") == "ACCESS_DENIED_SENSITIVE_FILE"
    write(root, {".c2cignore": "b.txt"})
    assert reading(tools, "a.txt") == "ok"


def test_a_mode_counts_from_the_next_call_and_only_in_its_folder(root, tools):
    assert writing(tools, "sub/a") == "ok"
    write(root, {"sub/.c2c.json": READONLY})
    assert [writing(tools, p) for p in ("sub/deep/b", "b")] == ["MODE_DISABLED", "ok"]


def test_a_mode_cannot_widen(tmp_path, root):
    write(root, {".c2c.json": '{"chatgptMode": "write-exec"}'})
    tools = Tools(tmp_path / "state", root, policy=builtin_policy("write"))
    assert tools.workspace.tier is Tier.WRITE
    write(root, {".c2c.json": READONLY, "sub/.c2c.json": '{"chatgptMode": "write"}'})
    assert tools.workspace.resolve("sub").rules.tier is Tier.READONLY


def test_an_exception_lifts_only_its_own_files_patterns(root, tools):
    write(root, dict.fromkeys([".env", "schema.sql", "sub/dump.sql"], "x"))
    write(root, {".c2cignore": "*.sql\n!schema.sql\n!.env", "sub/.c2cignore": "!dump.sql"})
    assert reading(tools, "schema.sql") == "ok"
    assert {reading(tools, p) for p in (".env", "sub/dump.sql")} == {"ACCESS_DENIED_SENSITIVE_FILE"}


def test_patterns_are_relative_to_their_folder(root, tools):
    write(root, {"sub/.c2cignore": "/a", "a": "x", "sub/a": "x", "sub/deep/a": "x"})
    assert [reading(tools, p) == "ok" for p in ("a", "sub/a", "sub/deep/a")] == [True, False, True]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffconf/prod.yml",
        "conf/prod.yml\r\nother\r\n",
        "other\rconf/prod.yml\r",
        "conf/prod.yml \t\n",
        "  conf/prod.yml\n",
        "# see C:\\notes\n\nconf/prod.yml  # live\n",
        "./conf/prod.yml",
        "Conf/PROD.yml",
    ],
)
def test_ignore_files_as_people_save_them(root, tools, saved):
    write(root, {".c2cignore": saved, "conf/prod.yml": SECRET, "conf/dev.yml": "x"})
    assert reading(tools, "conf/prod.yml") == "ACCESS_DENIED_SENSITIVE_FILE"
    assert reading(tools, "conf/dev.yml") == "ok"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + READONLY,
        '{\r\n// why\r\n"chatgptMode": "readonly", \r\n}\r\n',
        '{"name": "\\ud83d\\ude80", "chatgptMode": "readonly"}',
    ],
)
def test_config_files_as_people_save_them(root, tools, saved):
    write(root, {".c2c.json": saved})
    assert writing(tools, "a") == "MODE_DISABLED"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (".c2c.json", '{\n"chatgptMode" "write"}', "line 2: not JSON"),
        (".c2c.json", '{\n"chatGptMode": "write"}', "line 2: unknown key 'chatGptMode'; did you"),
        (".c2c.json", '{\n"chatgptMode": "read-only"}', "line 2: chatgptMode"),
        (".c2c.json", '{"paths": {"allow": [".env"]}}', "unknown key 'paths'"),
        (".c2c.json", '{"chatgptMode": "readonly", "chatgptMode": "write"}', "not JSON"),
        (".c2c.json", "", "not JSON"),
        (".c2c.json", "[]", "line 1"),
        pytest.param(".c2c.json", "[" * 5000, "not JSON", id="nested"),
        (".c2cignore", "a\nconf\\prod.yml", "line 2: separate folders with /"),
        (".c2cignore", "a".encode("utf-16"), "UTF-8"),
        pytest.param(".c2cignore", "a\n" * 40_000, "larger than", id="large"),
    ],
)
def test_a_broken_file_closes_its_folder(root, tools, name, content, said):
    before = snapshot(write(root, {f"sub/{name}": content, "sub/a": SECRET}))
    error = tools.error("read_file", path="sub/a")
    assert error["error"] == writing(tools, "sub/b") == "POLICY_INVALID"
    assert error["message"].startswith(f"sub/{name}")
    assert said in error["message"]
    assert snapshot(root) == before


def test_a_broken_file_leaves_the_folders_beside_it_open(root, tools):
    write(root, {"broken/.c2c.json": "{", "fine/a": "x"})
    assert reading(tools, "fine/a") == writing(tools, "fine/b") == "ok"


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("a", path)])
def test_only_a_regular_file_narrows_and_the_rest_fails_closed(root, tools, make):
    make(write(root, {"a": "x"}) / ".c2cignore")
    assert reading(tools, "a") == "POLICY_INVALID"
    assert tools.workspace.tier is Tier.READONLY
    (root / ".c2cignore").rename(root / "aside")
    assert reading(tools, "a") == "ok"
