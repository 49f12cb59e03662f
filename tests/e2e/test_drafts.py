"""Two clients build features in one repository at once, and the owner takes both."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from support.drafting import make_project
from support.trees import SECRET, git, snapshot, write

FILES = {
    "shop.py": "def total(prices):\n    return sum(prices)\n" + "\n" * 5 + "NAME = 'shop'\n",
    ".gitignore": "*.log\n",
    ".env": SECRET,
}


def build_feature(client, name):
    def sh(script):
        done = client.finished(client("run_command", command=["sh", "-ec", script]))
        assert (done["exitCode"], done["withheld"], done["draft"]) == (0, [], name), done
        return done["stdout"]

    client("draft", action="open", name=name)
    code = {"path": "shop.py", "action": "update", "oldText": "def total"}
    code["newText"] = f"def {name}():\n    return 1\n\n\ndef total"
    test = f"import shop\n\ndef test_it():\n    assert shop.{name}() == 1\n"
    client(
        "apply_patch",
        edits=[code, {"path": f"test_{name}.py", "action": "create", "newText": test}],
    )
    sh(f"git switch -qc {name}; git stash -qu")
    sh(f"git stash pop -q; git add -A; git commit -qm 'Add {name}'")
    assert client("run_command", command=["python", "-m", "pytest", "-q"])["exitCode"] == 0
    assert sh("ls test_*") == f"test_{name}.py\n"
    return client("draft", action="submit", summary=f"Adds {name}.\x1b[2J")


def test_two_clients_work_at_once_and_the_owner_applies_one_and_branches_the_other(hitch, root):
    before = snapshot(make_project(root, FILES))
    hitch.up(root, policy="drafts: required")
    assert "Drafts        required" in hitch.cli("status").stdout
    clients = {name: replace(hitch.connect(), conversation=name) for name in ("tax", "discount")}
    with ThreadPoolExecutor() as pool:
        submitted = list(pool.map(build_feature, clients.values(), clients))
    assert [each["status"] for each in submitted] == ["submitted"] * 2
    assert snapshot(root) == before

    hitch.containers("bridge")[0].kill()
    refused = hitch.json("off", "--purge")["error"]
    assert ("tax" in refused["message"], "--force" in refused["hint"]) == (True, True)
    hitch.up(root)
    shown = hitch.cli("drafts", "diff", "tax").stdout
    assert all(
        text in shown for text in ("+def tax", "| Adds tax.\\x1b", "Add tax", "Tests: Passed")
    )
    assert hitch.json("drafts", "apply", "tax")["error"]["code"] == "APPROVAL_REQUIRED"
    write(root, {"shop.py": FILES["shop.py"].replace("'shop'", "'mine'")})
    (root / "docs").mkdir()
    hitch.cli("drafts", "apply", "tax", "--yes", "../test_tax.py", cwd=root / "docs")
    assert (root / "test_tax.py").exists()
    hitch.ok("drafts", "apply", "tax", "--yes")
    assert all(text in (root / "shop.py").read_text() for text in ("def tax", "'mine'"))
    assert "shop.py (line 1)" in hitch.json("drafts", "apply", "discount", "-y")["error"]["message"]

    hitch.ok("drafts", "send-back", "discount", "It conflicts")
    assert json.dumps(hitch.connect()("draft", action="list")).count("It conflicts") == 1
    hitch.ok("drafts", "branch", "discount", "feature/discount", "--yes")
    assert git(root, "rev-parse", "feature/discount^") == git(root, "rev-parse", "main")
    assert git(root, "show", "feature/discount:.env") == SECRET
    assert "Generated-by: a model" in git(root, "log", "-1", "feature/discount")
    ran = hitch.cli("run", "--draft", "discount", "--", "git", "branch", "--show-current", cwd=root)
    assert ran.stdout == "discount\n"
    hitch.connect().sh("touch later", draft="discount")
    extended = hitch.ok("drafts", "branch", "discount", "feature/discount", "--yes")
    assert extended["extends"] == git(root, "rev-parse", "feature/discount^").strip()
    ran = hitch.cli("run", "--", "psql", cwd=root)
    assert (
        "hint: This environment has no psql. Run `hitch env build --service postgres`."
        in ran.stderr
    )
    chats = {each["status"]: each["conversation"] for each in hitch.ok("drafts")["drafts"]}
    assert chats.keys() == {"applied", "branched"}
    hitch.ok("undo", "--conversation", chats["applied"])
    assert git(root, "status", "--short") == " M shop.py\n"
    hitch.ok("drafts", "discard", "tax", "--yes")
    hitch.ok("off", "--purge")
