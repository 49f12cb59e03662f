"""Each refusal stands beside the ordinary patch that must still work."""

import pytest

from hitch.patch import limits
from support.trees import SECRET, write

DENIED = "ACCESS_DENIED_SENSITIVE_FILE"


def update(path, old="KEY", new="NAME"):
    return {"edits": [{"path": path, "action": "update", "oldText": old, "newText": new}]}


def create(*paths, text="x\n"):
    return {"edits": [{"path": path, "action": "create", "newText": text} for path in paths]}


def move(path, new_path):
    return {"edits": [{"path": path, "action": "move", "newPath": new_path}]}


WAYS = {
    "update": update,
    "delete": lambda path: {"edits": [{"path": path, "action": "delete"}]},
    "move": lambda path: move(path, "notes.txt"),
    "envelope": lambda path: {"patch": f"*** Update File: {path}\n+x\n*** End Patch"},
    "diff": lambda path: {"patch": f"--- a/{path}\n+++ b/{path}\n@@ -1,0 +2 @@\n+x\n"},
    "mode": lambda path: {"patch": f"diff --git a/{path} b/{path}\nnew mode 100755\n"},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("code", "guarded", "ordinary"),
    [(DENIED, ".env", ".env.example"), ("APPROVAL_REQUIRED", ".vscode/tasks.json", "tasks.json")],
)
def test_existing_files(tools, refused, root, way, code, guarded, ordinary):
    write(root, {guarded: f"KEY={SECRET}\n", ordinary: "KEY=\n"})
    assert SECRET not in str(refused(code, **WAYS[way](guarded)))
    assert tools("apply_patch", **WAYS[way](ordinary))["changeId"]


@pytest.mark.parametrize(
    ("code", "guarded", "ordinary"),
    [
        (DENIED, "app/.ENV", "app/env"),
        (DENIED, ".git/hooks/pre-commit", "hooks/pre-commit"),
        (DENIED, "sub/.git", "sub/.gitignore"),
        ("PROTECTED_PATH", "sub/.c2cignore", "sub/.dockerignore"),
        ("PATH_OUTSIDE_WORKSPACE", "../beside", "a..beside"),
    ],
)
def test_new_files(tools, refused, root, code, guarded, ordinary):
    write(root, {"f": "x\n"})
    refused(code, **create(ordinary, guarded))
    refused(code, **create(guarded), dry_run=True)
    refused(code, **move("f", guarded))
    tools("apply_patch", **create(ordinary))
    assert (root / ordinary).read_text() == "x\n"


def test_a_refusal_does_not_tell_whether_a_secret_exists(refused, root):
    absent = refused(DENIED, **update(".env", "KEY=wrong"))
    write(root, {".env": f"KEY={SECRET}\n"})
    assert refused(DENIED, **update(".env", "KEY=wrong")) == absent


@pytest.mark.parametrize(
    ("code", "target"),
    [
        (DENIED, ".env"),
        ("APPROVAL_REQUIRED", ".mcp.json"),
        ("PATH_OUTSIDE_WORKSPACE", "../outside"),
    ],
)
def test_a_symlink_is_judged_by_its_target(tools, refused, root, code, target):
    write(root, {target: "KEY\n", "plain": "KEY\n"})
    (root / "guarded").symlink_to(target)
    (root / "ordinary").symlink_to("plain")
    refused(code, **update("guarded"))
    tools("apply_patch", **update("ordinary"))
    assert [(root / name).read_text() for name in (target, "plain")] == ["KEY\n", "NAME\n"]


def test_a_folder_in_place_of_a_file_is_judged_too(tools, refused, root):
    write(root, {"bin": "x\n"})
    refused(DENIED, **move("bin", "bin/.env"))
    refused("INVALID_PATH", **move("bin", "bin/../../beside"))
    refused("APPROVAL_REQUIRED", **move("bin", "bin/.mcp.json"))
    assert tools("apply_patch", **move("bin", "bin/run"))["changeId"]


@pytest.mark.parametrize("name", ["a\0b", "\ud800"], ids=["nul", "surrogate"])
def test_a_name_that_no_file_can_have(refused, root, name):
    write(root, {"bin": "x\n"})
    refused("INVALID_PATH", **move("bin", name))
    refused("INVALID_PATH", **move("bin", f"bin/{name}"))


def test_a_symlink_loop(refused, root):
    (root / "loop").symlink_to("loop")
    refused("INVALID_PATH", **update("loop"))


def test_a_folder_that_is_read_only_by_policy(tools, refused, root):
    write(root, {"frozen/.c2c.json": '{"chatgptMode": "readonly"}'})
    refused("MODE_DISABLED", **create("open/f", "frozen/f"))
    assert tools("apply_patch", **create("open/f"))["changeId"]


def test_the_number_of_edits(tools, refused):
    names = [f"{'long name ' * 20}{n}" for n in range(limits.MAX_EDITS)]
    refused("TOO_MANY_EDITS", **create(*names, "one more"))
    result = tools("apply_patch", **create(*names), dry_run=True)
    assert result["truncated"]
    assert f"{len(names) - len(result['applied'])} more files" in result["note"]


def test_the_number_of_hunks(tools, refused, root):
    def patch(count):
        hunks = "".join(f"@@\n-{n}\n+{n}!\n" for n in range(count))
        return f"*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch"

    write(root, {"f": "".join(f"{n}\n" for n in range(limits.MAX_HUNKS + 1))})
    refused("TOO_MANY_EDITS", patch=patch(limits.MAX_HUNKS + 1))
    tools("apply_patch", patch=patch(limits.MAX_HUNKS))
    assert (root / "f").read_text().count("!") == limits.MAX_HUNKS


def test_the_size_of_a_patch_is_counted_in_bytes(tools, refused, root):
    text = "é" * (limits.MAX_PATCH_BYTES // 2)
    refused("PATCH_TOO_LARGE", **create("f", text=f"{text}!"))
    assert tools("apply_patch", **create("f", text=text))["truncated"]
    assert (root / "f").stat().st_size == limits.MAX_PATCH_BYTES


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_LOADED_BYTES", "MAX_SEARCHED_BYTES"])
def test_the_size_of_files(tools, refused, root, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 100)
    write(root, {"over": "KEY".ljust(101), "within": "KEY".ljust(100)})
    refused("TOO_LARGE", **update("over"))
    assert tools("apply_patch", **update("within"))["changeId"]


def test_a_refusal_fits_in_a_reply(refused, root):
    write(root, {"f": ("KEY" + "\x01" * 500 + "\n") * 500})
    assert "more than 20 places" in refused("BASELINE_MISMATCH", **update("f"))["message"]
