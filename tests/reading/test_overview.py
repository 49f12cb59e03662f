import json

import pytest

from support.local import Tools
from support.trees import SECRET, git, repository, write

PYTEST = ["python", "-m", "pytest"]


def test_one_call_orients_the_model(tools, root):
    pyproject = '[project]\ndependencies = ["Django>=5"]\n[dependency-groups]\ndev = ["pytest"]\n'
    files = {"pyproject.toml": pyproject, "uv.lock": "", "src/a.py": "", "AGENTS.md": "Be brief.\n"}
    repository(root, files | {".c2c.json": '{"chatgptMode": "write"}'})
    info = tools("workspace_info")
    assert (info["workspaceName"], info["rootPath"]) == (root.name, str(root))
    assert (info["chatgptMode"], info["projectType"]) == ("write", "python")
    assert (info["languages"], info["frameworks"]) == (["Python"], ["Django", "pytest"])
    assert (info["packageManager"], info["testCommand"]) == ("uv", PYTEST)
    commit = git(root, "rev-parse", "HEAD")[:12]
    assert info["git"] == {"isRepo": True, "branch": "main", "commit": commit, "dirty": False}
    assert info["tree"] == ["src/", ".c2c.json", "AGENTS.md", "pyproject.toml", "uv.lock"]
    assert [(each["path"], each["content"]) for each in info["instructions"]] == [
        ("AGENTS.md", "Be brief.\n")
    ]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_node_project(tools, root, codec):
    package = {"scripts": {"test": "vitest"}, "dependencies": {"react": "19"}}
    write(root, {"package.json": json.dumps(package).encode(codec), "pnpm-lock.yaml": ""})
    info = tools("workspace_info")
    assert (info["projectType"], info["packageManager"]) == ("node", "pnpm")
    assert (info["frameworks"], info["scripts"]) == (["React"], {"test": "vitest"})


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, None),
        ({"test_a.py": ""}, PYTEST),
        ({"manage.py": "", "requirements.txt": "django"}, ["python", "manage.py", "test"]),
        ({"Cargo.toml": ""}, ["cargo", "test"]),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, ["npm", "test"]),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None),
        ({"Makefile": "test:=1\ncheck: all\n"}, ["make", "check"]),
    ],
)
def test_the_likely_test_command(tools, root, files, command):
    write(root, files)
    assert tools("workspace_info")["testCommand"] == command


@pytest.mark.parametrize("name", ["package.json", "pyproject.toml"])
@pytest.mark.parametrize(
    "content",
    [b"{", b"\xff\0", "[" * 100_000, "a=" + "[" * 100_000, "a." * 300 + "a=1", "9" * 9000],
    ids=["cut", "binary", "deep", "deep value", "deep key", "long number"],
)
def test_a_broken_manifest_is_named(tools, root, name, content):
    write(root, {name: content})
    assert tools("workspace_info")["note"] == f"{name} could not be parsed."


def test_manifests_of_the_wrong_shape(tools, root):
    package = '{"scripts": {"test": 1, "odd": "\\ud800"}, "dependencies": []}'
    write(root, {"package.json": package, "pyproject.toml": "tool = 1\nproject.dependencies = 2"})
    info = tools("workspace_info")
    assert (list(info["scripts"]), info["frameworks"]) == (["odd"], [])


def test_symlinks_bring_in_only_permitted_text(tools, root):
    write(root, {".env": json.dumps({"scripts": {"a": SECRET}}), "CLAUDE.md": "Rules"})
    for link, target in {
        "package.json": ".env",
        "GPT.md": ".env",
        "AGENTS.md": "CLAUDE.md",
    }.items():
        (root / link).symlink_to(target)
    outcome = tools.outcome("workspace_info")
    assert [each["content"] for each in outcome.data["instructions"]] == ["Rules"]
    assert SECRET not in outcome.text
    assert ".env" not in outcome.text


def test_a_folder_of_projects(tools, root):
    repository(root / "api", {"go.mod": "", "GPT.md": "inner", "sub/go.mod": ""})
    write(root, {"AGENTS.md": "outer", "x/web/package.json": "{}", "node_modules/y/go.mod": ""})
    write(root, {"api/.c2c.json": '{"chatgptMode": "readonly"}'})
    assert tools("workspace_info")["projects"] == ["api", "x/web"]
    inner = tools("workspace_info", path="api")
    assert (inner["projectType"], inner["chatgptMode"], inner["projects"]) == ("go", "readonly", [])
    assert [each["content"] for each in inner["instructions"]] == ["outer", "inner"]


def test_a_broken_repository_does_not_fail_it(tools, root):
    write(root, {".git": "gitdir: ../nowhere\n", "a": ""})
    info = tools("workspace_info")
    assert (info["git"], info["tree"]) == (None, ["a"])
    assert "git_status" in info["note"]


def test_everything_large_fits_one_reply(tools, root):
    scripts = {f"{n}{'x' * 200}": '"' * 500 for n in range(100)}
    write(root, {f"{n}{'y' * 200}": "" for n in range(200)})
    write(root, {"AGENTS.md": "rule\n" * 50_000, "GPT.md": "\x01" * 50_000})
    write(root, {"package.json": json.dumps({"scripts": scripts})})
    info = tools("workspace_info")
    assert all("read_file" in each["note"] for each in info["instructions"])
    assert "of 203 entries" in info["note"]


def test_one_broken_workspace_does_not_hide_the_others(tmp_path):
    good = write(tmp_path / "good", {".c2c.json": '{"name": "Shop"}'})
    bad = write(tmp_path / "bad", {".c2c.json": "{"})
    tools = Tools(tmp_path / "state", good, bad)
    first, second = tools("list_workspaces")["workspaces"]
    assert (first["workspaceName"], first["chatgptMode"]) == ("Shop", "write-exec")
    assert ".c2c.json" in second["problem"]
    assert tools("workspace_info", workspace="shop")["workspaceId"] == first["workspaceId"]
    assert tools.error("workspace_info", workspace="bad")["error"] == "POLICY_INVALID"
