"""A patch that waits: what the owner sees, and what an approval covers."""

import hashlib
import os
from functools import partial

import pytest

from hitch.common.errors import HitchError
from hitch.gate.approvals import proposals, store, writes
from hitch.gate.approvals.proposals import ApprovalStatus
from hitch.gate.undo import undo_changesets
from hitch.workspace.changeset import Change, FileContent, LinkContent, Override
from support.approving import ClientAndOwner, create, deciding
from support.trail import records
from support.trees import snapshot, write

TASKS = ".vscode/tasks.json"
UPDATE = {"path": TASKS, "action": "update", "oldText": "old", "newText": "new"}


def test_the_whole_patch_waits_lands_once_and_can_be_undone(parties, root):
    before = snapshot(write(root, {TASKS: "old\n"}))
    name = parties.held(UPDATE, create("plain"))
    assert (parties.held(UPDATE, create("plain")), parties.waiting()) == (name, [name])
    assert snapshot(root) == before
    assert parties.shown(name)["lines"] == [
        f"--- {TASKS}  (file 644)",
        f"+++ {TASKS}  (file 644)  [protected]",
        *("@@ -1,1 +1,1 @@", "-old", "+new"),
        *("--- plain  (missing)", "+++ plain  (file 644)", "@@ -0,0 +1,1 @@", "+x"),
    ]
    change_id = parties.approve(name)["changeId"]
    assert [(root / each).read_text() for each in (TASKS, "plain")] == ["new\n", "x\n"]
    told = parties.tools("approval_status", approval_id=name)
    assert (told["status"], told["changeId"]) == ("done", change_id)
    undo_changesets(parties.tools.gate, parties.tools.workspace, [change_id], Override.ALL)
    assert (parties.refusal(name), snapshot(root)) == ("APPROVAL_CLOSED", before)
    [record] = records(parties.tools.services.audit, kind="approval")
    assert (record["decision"], record["details"]["approvalId"]) == ("approved", name)


def test_an_approved_write_keeps_attributes_and_tells_of_a_hard_link(parties, root):
    os.setxattr(write(root, {TASKS: "old\n"}) / TASKS, "user.tag", b"red")
    os.link(root / TASKS, root / "twin")
    parties.approve(name := parties.held(UPDATE))
    assert os.getxattr(root / TASKS, "user.tag") == b"red"
    assert "hard link" in parties.tools("approval_status", approval_id=name)["note"]


def test_a_dry_run_asks_nobody(parties):
    assert "would wait" in parties.tools("apply_patch", edits=[create(TASKS)], dry_run=True)["note"]
    assert parties.waiting() == []


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("sub/.env", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("closed/a", "MODE_DISABLED"),
        ("sub/.C2Cignore", "PROTECTED_PATH"),
        (".c2c.json", "PROTECTED_PATH"),
        ("node_modules/a", "PROTECTED_PATH"),
    ],
)
def test_what_can_never_be_approved(parties, root, path, code):
    write(root, {"closed/.c2c.json": '{"chatgptMode": "readonly"}', "node_modules/b": ""})
    assert (
        parties.tools.error("apply_patch", edits=[create(".mcp.json"), create(path)])["error"]
        == code
    )
    assert parties.waiting() == []


@pytest.mark.parametrize(
    ("meanwhile", "code"),
    [
        (lambda root: write(root, {TASKS: "the owner's\n"}), "CONFLICT"),
        (lambda root: write(root, {"plain": "the owner's\n"}), "CONFLICT"),
        (lambda root: (root / TASKS).chmod(0o600), "CONFLICT"),
        (lambda root: (root / TASKS).unlink(), "CONFLICT"),
        (lambda root: write(root, {".c2cignore": "plain\n"}), "ACCESS_DENIED_SENSITIVE_FILE"),
        (lambda root: write(root, {".c2c.json": '{"chatgptMode": "readonly"}'}), "MODE_DISABLED"),
    ],
)
def test_the_files_and_the_policy_of_that_moment_decide(parties, root, meanwhile, code):
    write(root, {TASKS: "old\n"})
    name = parties.held(UPDATE, create("plain"))
    meanwhile(root)
    before = snapshot(root)
    assert (parties.refusal(name), snapshot(root)) == (code, before)
    assert parties.tools("approval_status", approval_id=name)["note"].startswith(code)


def test_an_approval_is_of_one_digest(parties, root):
    first, second = parties.held(create(TASKS)), parties.held(create(".vscode/launch.json"))
    assert parties.refusal(first, digest=parties.shown(second)["digest"]) == "CONFLICT"
    assert snapshot(root) == {}
    assert [parties.approve(name)["status"] for name in (first, second)] == ["done", "done"]


def test_a_rejection_reaches_the_model_and_answers_a_repeat(parties, root):
    name = parties.held(create(TASKS))
    parties.post(name, "reject", reason="Not today")
    again = parties.tools.error("apply_patch", edits=[create(TASKS)])
    assert (again["error"], again["approvalId"]) == ("APPROVAL_CLOSED", name)
    assert "Not today" in again["message"]
    assert (parties.refusal(name), snapshot(root)) == ("APPROVAL_CLOSED", {})


def test_modes_links_deletions_binary_and_invisible_text_are_shown(tools, root):
    write(root, {"gone": "bye", "run": "x\n"})
    contents = {
        "a\n\x1b[2J": FileContent.holding(
            "\u202eb\u3164\ufe0f\u27e8\r\nc\\ \n".encode() + b"\xff\n"
        ),
        "blob": FileContent.holding(b"\0\1"),
        "gone": None,
        "link": LinkContent("run"),
        "run": FileContent.holding(b"x\n", 0o755),
    }
    changes = [Change(tools.workspace.top().child(name), new) for name, new in contents.items()]
    lines = writes.propose_writes(changes, "", {}).lines
    sha256 = hashlib.sha256(b"\0\1").hexdigest()
    assert [line for line in lines if not line.startswith(("---", "@@"))] == [
        "+++ a⟨U+000A⟩⟨U+001B⟩[2J  (file 644)",
        *("+⟨U+202E⟩b⟨U+3164⟩⟨U+FE0F⟩⟨U+27E8⟩⟨U+000D⟩", "+c\\⟨U+0020⟩", "+⟨U+DCFF⟩"),
        f"+++ blob  (file 644, binary, 2 bytes, sha256 {sha256})",
        *("+++ gone  (missing)", "-bye", "\\ No newline at end of file"),
        "+++ link  (symlink to run)",
        "+++ run  (file 755)",
    ]


def test_what_cannot_be_shown_whole_cannot_wait(parties):
    long = create(".mcp.json", "x\n" * proposals.MAX_LINES)
    assert parties.tools.error("apply_patch", edits=[long])["error"] == "TOO_LARGE"
    name = parties.held(create(".mcp.json", "x\n" * (proposals.MAX_LINES - 3)))
    assert len(parties.shown(name)["lines"]) == proposals.MAX_LINES


@pytest.mark.parametrize(("limit", "value"), [("MAX_OPEN", 1), ("MAX_OPEN_BYTES", 4000)])
def test_the_store_is_bounded(parties, monkeypatch, limit, value):
    monkeypatch.setattr(store, limit, value)
    name, other = parties.held(create(TASKS, "a" * 700)), create(TASKS, "b" * 700)
    assert parties.tools.error("apply_patch", edits=[other])["error"] == "BUSY"
    parties.post(name, "reject")
    assert parties.held(other) != name


def test_a_request_survives_a_restart_and_obeys_the_new_policy(parties, tmp_path, root):
    name = parties.held(create(TASKS))
    stricter = ClientAndOwner(tmp_path / "state", root, deciding(apply_patch="deny"))
    assert stricter.refusal(name) == "POLICY_DENIED"
    assert ClientAndOwner(tmp_path / "state", root).approve(name)["status"] == "done"
    assert (root / TASKS).read_text() == "x\n"


def test_a_request_expires(parties, tmp_path):
    name = parties.held(create(TASKS))
    end = parties.shown(name)["expiresAt"] / 1000
    at = partial(store.ApprovalStore, tmp_path / "state", parties.tools.services.audit)
    assert at(lambda: end - 1).find(name).status == "waiting"
    for _ in range(2):
        with pytest.raises(HitchError, match="is expired"):
            at(lambda: end + 1).move(name, [ApprovalStatus.WAITING], ApprovalStatus.DONE)
    assert unused(parties) == [(name, "expired")]


def unused(parties):
    kept = records(parties.tools.services.audit, kind="approval", decision="failed")
    return [(each["details"]["approvalId"], each["details"]["status"]) for each in kept]


def test_a_revoked_clients_request_lapses(parties, root):
    name = parties.held(create(TASKS))
    parties.authority.revoke_all()
    assert (parties.refusal(name), snapshot(root)) == ("APPROVAL_CLOSED", {})
    assert parties.shown(name)["status"] == "lapsed"
    assert unused(parties) == [(name, "lapsed")]
