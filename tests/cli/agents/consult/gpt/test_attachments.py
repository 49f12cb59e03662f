import hashlib
import os

import pytest

from hitch.common.errors import HitchError
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.consult.gpt import attachments

DENIED, OUTSIDE = "ACCESS_DENIED_SENSITIVE_FILE", "PATH_OUTSIDE_WORKSPACE"


def put(folder, *names, data=b"text\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def read(rig, *names, cwd="."):
    place = AgentWorkdir.find(rig.instance, rig.root / cwd)
    return attachments.read_attachments(
        place, rig.instance.config().roots, [str(name) for name in names]
    )


def verdict(rig, *names):
    try:
        read(rig, *names)
    except HitchError as error:
        return error.code
    return "attached"


def test_the_manifest_describes_the_bytes_as_they_are(rig):
    data = b"\xef\xbb\xbfone\r\ntwo"
    put(rig.root, "a/__init__.py", "b/__init__.py", data=data)
    manifest, files = read(rig, "__init__.py", "../b/__init__.py", "./__init__.py", cwd="a")
    assert [(f.name, f.data) for f in files] == [("__init__.py", data), ("2-__init__.py", data)]
    sha256 = hashlib.sha256(data).hexdigest()
    assert [(f.relative_path, f.lines, f.sha256) for f in manifest.files] == [
        ("a/__init__.py", 2, sha256),
        ("b/__init__.py", 2, sha256),
    ]
    assert manifest.total_bytes == 2 * len(data)


def test_only_permitted_regular_files_of_the_workspace_are_attached(rig, agent):
    put(rig.root, ".env.local", ".env.example", ".git/config", "notes/plan.md", "ok.txt")
    put(rig.home, "elsewhere.txt")
    (rig.root / ".c2cignore").write_text("notes/")
    (rig.root / "to-secret").symlink_to(".env.local")
    (rig.root / "to-outside").symlink_to(rig.home / "elsewhere.txt")
    (rig.root / "to-ok").symlink_to("ok.txt")
    os.mkfifo(rig.root / "pipe")
    expected = {
        **dict.fromkeys([".env.local", ".git/config", "notes/plan.md", "to-secret"], DENIED),
        **dict.fromkeys(["to-outside", "~/elsewhere.txt", "../home/elsewhere.txt"], OUTSIDE),
        **dict.fromkeys(["pipe", "."], "NOT_A_FILE"),
        **dict.fromkeys([".env.example", "to-ok", rig.root / "ok.txt"], "attached"),
        "missing": "FILE_NOT_FOUND",
    }
    assert {name: verdict(rig, name) for name in expected} == expected
    assert agent.error("gpt_chat", prompt="see", files=["ok.txt", ".env.local"])["error"] == DENIED
    assert agent("gpt_diagnose")["activeRuns"] == []


def test_the_limits_are_20_files_and_5_mib(rig, agent):
    put(rig.root, "big", data=bytes(5 * 1024**2 - 5))
    put(rig.root, "a", "b")
    assert verdict(rig, "big", "a") == "attached"
    assert verdict(rig, "big", "a", "b") == "TOO_LARGE"
    assert "20" in agent.error("gpt_chat", prompt="see", files=["a"] * 21)["message"]


@pytest.mark.parametrize(
    ("argument", "key"),
    [
        ("allow_sensitive_files", "paths.allow"),
        ("allow_outside_workspace", "browser.attach_from"),
        ("workspace_root", "browser.attach_from"),
    ],
)
def test_no_argument_widens_it(agent, argument, key):
    refused = agent.error("gpt_consult", question="see", **{argument: True})
    assert refused["error"] == "INVALID_ARGUMENTS"
    assert key in refused["hint"]


def test_the_owners_policy_widens_it(rig):
    put(rig.root, "test.pem")
    put(rig.home, "shots/a.png", "shots/.env", "shots-2/a.png", "other/a.png")
    (rig.home / "shots/out").symlink_to("../other")
    (rig.home / "link").symlink_to("shots")
    assert verdict(rig, "test.pem") == DENIED
    rig.configure("paths: {allow: [test.pem]}\nbrowser: {attach_from: [~/link/, /no/such]}")
    expected = {
        **dict.fromkeys(["test.pem", "~/shots/a.png", "../home/link/a.png"], "attached"),
        **dict.fromkeys(["~/shots-2/a.png", "~/shots/out/a.png", "/no/such/a"], OUTSIDE),
        "~/shots/.env": DENIED,
    }
    assert {name: verdict(rig, name) for name in expected} == expected


@pytest.mark.parametrize("folders", ["~/", "~/.ssh, ~/state/gpt, ~/app/config, ~/notes"])
def test_what_is_denied_stays_denied_in_the_owners_folders(rig, folders):
    hidden = [".ssh/config", "state/gpt/runs.db", "app/config/prod.yml"]
    put(rig.home, *hidden, "notes/a.md")
    policy = f"paths: {{deny: [config/prod.yml]}}\nbrowser: {{attach_from: [{folders}]}}"
    rig.configure(policy, rig.home / "app")
    assert [verdict(rig, rig.home / name) for name in hidden] == [DENIED] * 3
    assert verdict(rig, "~/notes/a.md") == "attached"
