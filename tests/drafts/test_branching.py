"""The owner takes a draft as a branch of their real repository."""

import pytest

from hitch.drafts import review
from hitch.git.repository import discover_registration
from support.drafting import FILES, drafting, edited, make_project, refusal
from support.trees import SECRET, commit_files, git, snapshot, write

TRAILER = "Generated-by: a model, through hitch (ChatGPT)"


def work_tree(root):
    return {path: entry for path, entry in snapshot(root).items() if not path.startswith(".git/")}


def test_a_branch_has_the_real_ancestry_the_hidden_files_and_a_trailer(bridge, root):
    bridge.sh("echo 1 >one; git add one; git commit -qm 'One\n\nWhy.'; git rm -q a.txt")
    bridge("git_commit", message="Two", paths=["a.txt"])
    before, head = work_tree(root), git(root, "rev-parse", "HEAD")
    objects = snapshot(root / ".git")
    assert [file["path"] for file in bridge.plan()["files"]] == ["a.txt", "one"]
    assert snapshot(root / ".git") == objects
    assert bridge.branch() == git(root, "rev-parse", "taken").strip()
    assert git(root, "rev-parse", "taken~2") == git(root, "rev-parse", "HEAD") == head
    assert git(root, "show", "taken:.env") == SECRET
    log = git(root, "log", "--format=%an|%cn|%B", "main..taken")
    assert log == f"Owner|Owner|Two\n\n{TRAILER}\n\nOwner|Owner|One\n\nWhy.\n\n{TRAILER}\n\n"
    assert (work_tree(root), git(root, "status", "--short")) == (before, "")
    assert git(root, "fsck", "--strict", "--no-progress") == ""
    assert review.read_status(bridge.draft()) == "branched"
    bridge.write("later", "work")
    assert review.read_status(bridge.draft()) == "open"


def test_uncommitted_work_is_one_more_commit_but_the_owners_stays_out(tmp_path, root):
    write(make_project(root), {"mine.txt": "the owner's", "src/b.txt": "the owner's"})
    with drafting(tmp_path / "bridge", root) as bridge:
        bridge.open()
        bridge.sh("echo 1 >one; rm a.txt; mkdir a.txt; echo 2 >a.txt/two")
        bridge("apply_patch", edits=[{"action": "create", "path": "build/ignored", "newText": "x"}])
        bridge("draft", action="submit", summary="Add one")
        bridge.branch()
    shown = git(root, "show", "--format=%s", "--name-status", "taken")
    assert shown == "Add one\n\nD\ta.txt\nA\ta.txt/two\nA\tone\n"


def test_the_branch_ends_with_the_drafts_files(bridge, root):
    bridge.sh("echo 1 >debug; echo 2 >>a.txt; git add -A; git commit -qm Debug")
    bridge.sh("rm debug; git show HEAD~:a.txt >a.txt; echo 1 >one; echo 2 >two")
    bridge.apply(paths=["one"])
    bridge.branch()
    assert git(root, "diff", "--name-only", "main", "taken") == "one\ntwo\n"


def test_after_an_update_the_branch_has_the_owners_newer_hidden_files(bridge, root):
    bridge.write("a.txt", edited(2))
    bridge.sh("git commit -qam Mine")
    newer = commit_files(root, "Theirs", {".env": "rotated", "a.txt": edited(19, "owner")})
    bridge("draft", action="update")
    assert [(f["path"], f["added"]) for f in bridge.plan()["files"]] == [("a.txt", 1)]
    bridge.branch()
    assert git(root, "rev-parse", "taken^2").strip() == newer
    assert git(root, "diff", "--name-only", "main", "taken") == "a.txt\n"


def test_it_can_build_on_a_commit_that_the_owner_has_amended_since(bridge, root):
    first = git(root, "rev-parse", "HEAD")
    bridge.sh("echo 1 >one; git add one; git commit -qm One")
    git(root, "commit", "--amend", "-qm", "Reworded")
    assert "amended or removed" in (warning := bridge.plan()["warning"])
    assert warning.endswith(" First.")
    bridge.branch()
    assert git(root, "rev-parse", "taken^") == first


def test_a_merge_that_would_lose_a_hidden_files_change_is_refused(bridge, root):
    git(root, "switch", "-qc", "side")
    commit_files(root, "Side", {"side.txt": "s", ".env": "of the side"})
    git(root, "switch", "-q", "main")
    commit_files(root, "Main", {"main.txt": "m"})
    bridge.open("merging")
    bridge.sh("git merge -q --no-edit side")
    assert "differ in files it cannot see" in refusal(bridge.plan, "merging")


def test_a_workspace_inside_a_repository_keeps_the_rest_of_it(tmp_path, root):
    make_project(root, {"outside.txt": "o", **{f"app/{n}": text for n, text in FILES.items()}})
    with drafting(tmp_path / "bridge", discover_registration(root / "app")) as bridge:
        bridge.open()
        bridge.sh("echo 1 >one; git add one; git commit -qm One")
        assert [file["path"] for file in bridge.plan()["files"]] == ["one"]
        bridge.branch()
    assert git(root, "diff", "--name-status", "main", "taken") == "A\tapp/one\n"


def test_the_branch_is_the_one_that_was_shown_and_replaces_none(bridge, root):
    bridge.sh("echo 1 >one; git add one; git commit -qm One")
    shown = bridge.plan()["digest"]
    assert "exists" in refusal(bridge.branch, branch="main")
    assert "cannot be the name" in refusal(bridge.branch, branch="../HEAD")
    bridge.sh("echo 2 >one; git commit -q --amend -am One")
    assert "changed since it was shown" in refusal(bridge.branch, digest=shown)
    assert git(root, "branch", "--format=%(refname:short)") == "main\n"


def list_history(root):
    return git(root, "log", "--first-parent", "--format=%s", "main..taken").splitlines()


def test_taking_it_again_adds_the_later_commits(bridge, root):
    bridge.sh("echo 1 >one; git add one; git commit -qm One")
    bridge.branch()
    assert "has all of the draft's work" in refusal(bridge.branch)
    bridge.sh("echo 2 >two; git add two; git commit -qm Two")
    assert [commit["subject"] for commit in bridge.plan(branch="taken")["commits"]] == ["Two"]
    bridge.branch()
    assert list_history(root) == ["Two", "One"]


@pytest.mark.extended
def test_taking_it_again_keeps_what_the_branch_had_whatever_the_draft_did(bridge, root):
    tips = []
    for script, files, new_commits in (
        ("echo 1 >one", "one", 1),
        ("echo 2 >two", "one two", 1),
        ("rm one; git add -A; git commit -qm Two", "two", 2),
        ("git mv two three; git commit -q --amend -m Three", "three", 2),
    ):
        bridge.sh(script)
        assert len(bridge.plan(branch="taken")["commits"]) == new_commits
        tips.append(bridge.branch())
        assert git(root, "diff", "--name-only", "main", "taken").split() == files.split()
        assert "has all of the draft's work" in refusal(bridge.branch)
    assert git(root, "rev-list", "--first-parent", "--reverse", "main..taken").split() == tips
    assert git(root, "fsck", "--strict", "--no-progress") == ""
    commit_files(root, "Theirs", {".env": "rotated"})
    bridge("draft", action="update")
    bridge.branch()
    assert git(root, "diff", "--name-only", "main", "taken") == "three\n"


def test_taking_it_again_cannot_take_back_the_owners_commit(bridge, root):
    commit_files(root, "Theirs", {".env": "rotated", "theirs": "t"})
    bridge.open("later")
    bridge.write("one", "1")
    bridge.branch("later")
    bridge.sh("git reset -q --hard HEAD~; echo 2 >two")
    assert "no longer builds on" in refusal(bridge.branch, "later")
    assert bridge.branch("later", branch="other")


def test_a_branch_that_the_owner_is_on_or_has_moved_is_not_extended(bridge, root, tmp_path):
    bridge.write("one", "1")
    first = bridge.branch()
    bridge.write("two", "2")
    git(root, "switch", "-q", "taken")
    assert "is checked out" in refusal(bridge.branch)
    git(root, "-c", "sequence.editor=sed -i s/^pick/edit/", "rebase", "-qi", "main")
    assert "is checked out" in refusal(bridge.branch)
    git(root, "rebase", "--abort")
    git(root, "switch", "-q", "main")
    git(root, "worktree", "add", "-q", linked := tmp_path / "linked", "taken")
    assert "is checked out" in refusal(bridge.branch)
    moved = commit_files(linked, "Mine", {"mine": "m"})
    git(root, "worktree", "remove", linked)
    assert "exists" in refusal(bridge.branch)
    assert git(root, "rev-parse", "taken").strip() == moved
    git(root, "branch", "-f", "taken", first)
    assert bridge.branch() != first


def test_the_branch_can_go_through_the_push_approval(bridge, root):
    git(root, "remote", "add", "origin", "/nowhere")
    bridge.sh("echo 1 >one; git add one; git commit -qm One")
    tip = bridge.branch()
    asked = bridge("request_push", branch="taken")
    approvals = bridge.tools.services.approvals
    proposal = approvals.proposal(approvals.find(asked["approvalId"]))
    assert f"  {tip} A model, in the name of Owner: One" in proposal.lines
    assert any(line.endswith(" Test: First") and "model" not in line for line in proposal.lines)
    push = proposal.subject
    assert (push.branch, push.commit) == ("refs/heads/taken", tip)
    assert bridge.error("request_push", branch="taken~1")["error"] == "PUSH_FAILED"


def add(path, mode="100644", text="x"):
    blob = f"$(printf '{text}' | git hash-object -w --stdin)"
    return f"git update-index --add --replace --cacheinfo {mode},{blob},{path}; "


@pytest.mark.parametrize(
    ("staging", "reason"),
    [
        (add(".env"), "policy denies"),
        (add("deep/id_rsa"), "policy denies"),
        (add(".env/inside"), "policy denies"),
        (add("link", "120000", "/etc/passwd"), "lead out of the project"),
        (add("link", "120000", "../beside"), "lead out of the project"),
        (add("node_modules/a/index.js"), "installed dependencies"),
        (add("x/HEAD") + add("x/objects/a") + add("x/refs/a"), "take for a repository"),
        ("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; ", "a submodule"),
        (add("big.bin"), "through a filter"),
    ],
)
def test_no_commit_may_change_what_the_gate_would_refuse(bridge, root, staging, reason):
    """Not even one that a later commit takes back."""
    write(root, {".gitattributes": "*.bin filter=lfs"})
    bridge.sh(f"{staging} git commit -qm Bad; git read-tree HEAD~; git commit -qm Innocent")
    assert reason in refusal(bridge.plan)


def test_a_protected_file_in_any_commit_is_shown(bridge):
    bridge.sh(add(".husky/pre-commit") + "git commit -qm A; git read-tree HEAD~; git commit -qm B")
    plan = bridge.plan()
    (shown,) = plan["files"]
    assert (shown["path"] in plan["protected"], shown["lines"][1]) == (True, "+x")
    assert plan["commits"][1]["paths"] == [".husky/pre-commit"]


def test_a_file_cannot_take_the_place_of_a_folder_with_hidden_files(bridge, root):
    commit_files(root, "Keys", {"src/id_rsa": SECRET})
    bridge.open("swap")
    bridge.sh("git rm -qr src; echo x >src; git add src; git commit -qm Swap")
    assert "hidden" in refusal(bridge.plan, "swap")


def test_a_branch_cannot_reveal_an_ignored_settings_file_when_it_is_checked_out(bridge, root):
    commit_files(root, "Ignore", {".gitignore": "local.yml\n"})
    write(root, {"local.yml": SECRET})
    bridge.open("reveal")
    bridge.sh(": >.gitignore; git commit -qam Tidy")
    bridge.branch("reveal")
    git(root, "switch", "-q", "taken")
    assert "denied" in bridge.error("read_file", path="local.yml", draft="")["message"]


def test_a_history_of_its_own_is_refused(bridge):
    bridge.sh("git checkout -q --orphan new; git commit -qm Alone")
    assert "has no parent" in refusal(bridge.plan)
