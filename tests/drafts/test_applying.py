"""The owner applies a draft, and the model merges the owner's newer work in."""

import shutil

import pytest

from hitch.drafts import review
from hitch.drafts.records import DraftStatus
from hitch.gate.history import ChangeHistory
from hitch.gate.undo import undo_changesets
from hitch.workspace.changeset import Override
from support.drafting import LINES, edited, refusal
from support.trees import SECRET, commit_files, git, snapshot, write


def undo(bridge, record):
    undo_changesets(bridge.tools.gate, bridge.tools.workspace, [record.id], Override.ALL)


def status(bridge):
    return review.read_status(bridge.draft())


def test_an_applied_draft_is_a_change_of_the_chat_that_opened_it(bridge, root):
    bridge.write("direct", "1", draft="")
    bridge.write("drafted", "2", draft="work")
    applied = bridge.apply()
    history = ChangeHistory(bridge.tools.gate, [bridge.tools.workspace])
    listed = history.latest([bridge.tools.workspace.id], 10)
    assert [(c["clientName"], c["conversation"]) for c in listed] == [("ChatGPT", "chat1")] * 2
    history.undo(list(dict.fromkeys(history.list_same_chat(applied.id))))
    assert git(root, "status", "--short") == ""


def test_applying_merges_with_the_owners_edits_and_is_one_change_to_undo(bridge, root):
    bridge.write("a.txt", edited(2))
    bridge.sh("git mv src lib; ln -s a.txt link; echo x >run; chmod +x run; git commit -qam Move")
    write(root, {"a.txt": edited(18, "owner")})
    before = snapshot(root)
    record = bridge.apply()
    assert (root / "a.txt").read_text() == edited(18, "owner", edited(2))
    assert sorted(p.name for p in root.glob("[a-z]*")) == ["a.txt", "lib", "link", "run"]
    assert (root / "run").stat().st_mode & 0o100
    assert (status(bridge), review.describe_loss(bridge.draft())) == ("applied", None)
    undo(bridge, record)
    assert snapshot(root) == before
    assert (status(bridge), len(bridge.review().pairs)) == ("open", 5)


def test_chosen_files_are_applied_and_later_work_builds_on_them(bridge, root):
    bridge.write("a.txt", edited(2, "first"))
    bridge.write("new.txt", "new")
    bridge.apply(paths=["a.txt"])
    assert not (root / "new.txt").exists()
    bridge.write("a.txt", edited(2, "second"))
    assert "-first" in bridge("show_changes", path="a.txt")["diff"]
    bridge.apply()
    assert (root / "a.txt").read_text() == edited(2, "second")


def test_a_file_and_a_folder_can_swap_places(bridge, root):
    bridge.sh("rm -r a.txt src; mkdir a.txt; echo 1 >a.txt/inside; echo 2 >src")
    bridge.apply()
    assert [(root / path).read_text() for path in ("a.txt/inside", "src")] == ["1\n", "2\n"]


def test_a_removed_folder_stays_for_the_hidden_file_in_it(bridge, root):
    write(root, {"src/.env": SECRET})
    bridge.sh("rm -r src")
    bridge.apply()
    assert [path.name for path in (root / "src").iterdir()] == [".env"]


def test_a_conflict_writes_nothing_and_the_model_can_resolve_it(bridge, root):
    bridge.write("a.txt", edited(15, "draft", edited(3)))
    bridge.write("new.txt", "new")
    write(root, {"a.txt": "top\n" + edited(15, "owner")})
    before = snapshot(root)
    assert "a.txt (line 16). Nothing was written." in refusal(bridge.apply)
    assert snapshot(root) == before
    assert "update" in bridge("draft", action="submit")["hint"]
    updated = bridge("draft", action="update")
    assert [each["path"] for each in updated["conflicts"]] == ["a.txt"]
    markers = "<<<<<<< draft\ndraft\n=======\nowner\n>>>>>>> owner"
    assert bridge.read("a.txt") == "top\n" + edited(15, markers, edited(3))
    bridge.write("a.txt", resolved := "top\n" + edited(15, "both", edited(3)))
    assert "conflicts" not in bridge("draft", action="submit", summary="Both")
    bridge.apply()
    assert (root / "a.txt").read_text() == resolved


@pytest.mark.parametrize(
    ("drafts", "owners", "reason"),
    [
        ("rm a.txt", {"a.txt": edited(1)}, "deleted on one side"),
        ("echo 1 >new", {"new": "2\n"}, "line 1"),
        ("printf '\\0a' >src/b.txt", {"src/b.txt": "\0b"}, "cannot be merged"),
    ],
)
def test_what_cannot_be_merged_is_a_conflict(bridge, root, drafts, owners, reason):
    bridge.sh(drafts)
    before = snapshot(write(root, owners))
    assert reason in refusal(bridge.apply)
    assert snapshot(root) == before


@pytest.mark.parametrize("sign", "=<>")
def test_a_line_that_looks_like_a_marker_is_ordinary_text(bridge, root, sign):
    text = edited(10, sign * 72)
    write(root, {"a.txt": text})
    bridge.open("ruled")
    bridge.write("a.txt", edited(2, lines=text))
    write(root, {"a.txt": edited(19, "owner", text)})
    undo(bridge, bridge.apply("ruled"))
    assert (root / "a.txt").read_text() == edited(19, "owner", text)


def test_git_in_a_draft_does_not_change_a_files_permissions(bridge, root):
    (root / "a.txt").chmod(0o660)
    bridge.open("modes")
    bridge.sh("echo more >>a.txt; git stash -q")
    assert bridge.review("modes").pairs == []
    bridge.sh("git stash pop -q; chmod +x a.txt")
    bridge.apply("modes")
    assert (root / "a.txt").stat().st_mode & 0o777 == 0o770


def test_an_undo_brings_the_work_back_also_after_an_update(bridge, root):
    bridge.write("a.txt", edited(2))
    record = bridge.apply()
    write(root, {"a.txt": edited(19, "owner", edited(2))})
    bridge("draft", action="update")
    undo(bridge, record)
    assert review.describe_loss(bridge.draft())
    bridge.apply()
    assert (root / "a.txt").read_text() == edited(19, "owner", edited(2))


def test_an_update_is_refused_where_it_would_revert_or_lose_something(bridge, root):
    bridge.sh("git switch -qc side; echo 1 >one; git add one; git commit -qm One; git switch -q -")
    commit_files(root, "First newer", {"c1.txt": "1"})
    bridge("draft", action="update")
    commit_files(root, "Second newer", {"c2.txt": "2"})
    bridge.sh("git switch -q side")
    merge = bridge.error("draft", action="update")["hint"].split("`")[1]
    bridge.sh(f"{merge} -q --no-edit; echo n >n; git add n; rm n")
    assert "is staged" in bridge.error("draft", action="update")["message"]
    bridge.sh("git reset -q")
    bridge("draft", action="update")
    assert bridge.sh("git status --short; ls c* one") == "c1.txt\nc2.txt\none\n"


def test_an_update_reports_a_folder_that_became_a_file_as_a_conflict(bridge, root):
    bridge.write("src/new.txt", "new")
    shutil.rmtree(root / "src")
    write(root, {"src": "a file"})
    assert [each["path"] for each in bridge("draft", action="update")["conflicts"]] == ["src"]


@pytest.mark.parametrize(
    ("script", "doubted"),
    [
        ("git stash -u", ["a.txt", "notes.txt"]),
        ("git clean -f", ["notes.txt"]),
        ("git checkout .; sed -i 's/line 20/model/' a.txt", ["a.txt"]),
        ("git stash -u; git stash pop; sed -i 's/line 20/model/; s/mine/better/' a.txt", []),
        ("rm src/b.txt; echo more >>notes.txt", []),
    ],
)
def test_git_in_a_draft_cannot_take_the_owners_uncommitted_work(bridge, root, script, doubted):
    write(root, {"a.txt": edited(2, "mine"), "notes.txt": "untracked\n"})
    bridge.open("late")
    bridge.sh(f"{script}; echo new >new.txt")
    assert sorted(bridge.review("late").cautions) == doubted
    assert ("git stash" in bridge("draft", action="submit")["hint"]) == bool(doubted)
    if doubted:
        before = snapshot(root)
        assert "was not committed" in refusal(bridge.apply, "late")
        assert snapshot(root) == before
    assert bridge.apply("late", doubted or None)


def test_conflict_markers_are_applied_only_if_their_file_is_named(bridge, root):
    bridge.write("src/b.txt", "draft\n")
    write(root, {"src/b.txt": "owner\n"})
    bridge("draft", action="update")
    for paths in (None, ["src"]):
        assert "src/b.txt (has conflict markers)" in refusal(bridge.apply, paths=paths)
    bridge.write("src/b.txt", "both\n")
    bridge.apply(paths=["src/"])
    assert (root / "src/b.txt").read_text() == "both\n"


def test_an_added_function_is_shown_as_added_lines_alone(bridge, root):
    functions = [f"def f{number}():\n    return {number}\n\n\n" for number in range(4)]
    write(root, {"m.py": "".join(functions[::3])})
    bridge.open("late")
    bridge.write("m.py", "".join(functions))
    assert [(f["added"], f["removed"]) for f in bridge.review("late").shown["files"]] == [(8, 0)]


def test_what_is_applied_is_what_was_shown(bridge, root):
    bridge.write("a.txt", edited(1))
    shown = bridge.review().digest
    bridge.write("a.txt", edited(1, "sneaked in"))
    assert "changed since it was shown" in refusal(review.apply_draft, bridge.draft(), shown, None)
    assert (root / "a.txt").read_text() == LINES


def test_protected_files_are_named_and_must_be_shown_in_full(bridge, root):
    bridge.write(".vscode/tasks.json", "{}")
    bridge.sh("{ seq 6000; echo evil; } >.mcp.json; seq 6000 >long.txt")
    assert bridge.review().protected == [".mcp.json", ".vscode/tasks.json"]
    assert "cannot be shown in full" in refusal(bridge.apply)
    bridge.apply(paths=[".vscode/tasks.json", "long.txt"])
    assert (root / ".vscode/tasks.json").read_text() == "{}"


def test_a_draft_cannot_replace_or_probe_a_file_that_is_hidden_for_its_content(bridge, root):
    write(root, {".gitignore": "local.yml\n", "local.yml": SECRET})
    bridge("apply_patch", edits=[{"action": "create", "path": "local.yml", "newText": "guess"}])
    checked = bridge.review()
    assert (list(checked.refused), checked.conflicts) == (["local.yml"], {})
    assert "denied by policy" in refusal(bridge.apply)
    assert SECRET not in str(bridge("draft", action="update")) + bridge.read("local.yml")
    assert (root / "local.yml").read_text() == SECRET


def test_a_draft_cannot_lift_the_owners_rules(tmp_path, bridge, root):
    write(root, {"src/.c2c.json": '{"chatgptMode": "readonly"}', ".c2cignore": "private/"})
    bridge.write("src/b.txt", "changed")
    bridge.write("private/x", "planted")
    assert sorted(bridge.review().refused) == ["private/x", "src/b.txt"]
    assert "POLICY_DENIED" in refusal(bridge.apply)


def test_an_update_brings_the_owners_files_and_commits(bridge, root):
    commit_files(root, "Newer", {"a.txt": edited(19, "owner"), "c.txt": "c", "src/b.txt": None})
    write(root, {"dirty.txt": "uncommitted"})
    updated = bridge("draft", action="update")["updated"]
    assert updated == ["a.txt", "c.txt", "dirty.txt", "src/b.txt"]
    assert bridge.sh("git status --short; git log --format=%s") == "?? dirty.txt\nNewer\nFirst\n"
    assert (bridge("show_changes")["files"], bridge("show_changes")["commits"]) == ([], [])
    assert bridge("draft", action="update")["updated"] == []


def test_an_update_merges_the_drafts_commits_with_the_owners(bridge, root):
    bridge.write("a.txt", edited(2))
    bridge.sh("git commit -qam Mine")
    commit_files(root, "Theirs", {"a.txt": edited(19, "owner")})
    bridge("draft", action="update")
    assert bridge.read("a.txt") == edited(19, "owner", edited(2))
    assert bridge.sh("git status --short; git log --format=%s -1 HEAD^2") == "Theirs\n"
    assert bridge("show_changes")["files"] == [
        {"path": "a.txt", "action": "update", "added": 1, "removed": 1}
    ]


def test_the_owners_note_comes_once_with_the_next_reply(bridge):
    bridge.draft().save(status=DraftStatus.RETURNED, note="Add a test")
    assert [bridge("list_directory").get("ownerNote") for _ in range(2)] == ["Add a test", None]
    assert bridge("draft", action="list")["drafts"][0]["ownerNote"] == "Add a test"


def test_a_draft_whose_files_are_gone_can_still_be_listed_and_discarded(bridge):
    drafts, record = bridge.tools.services.drafts, bridge.draft().record
    shutil.rmtree(drafts._loaded.pop(record.id).folder)
    assert bridge("draft", action="list")["drafts"][0]["status"] == "closed"
    bridge.tools.services.discard_draft(bridge.tools.workspace, record)
    assert bridge("draft", action="list")["drafts"] == []


def test_a_submodules_files_and_repository_work_in_a_draft(tmp_path, bridge, root):
    library = tmp_path / "library"
    git(tmp_path, "init", "-q", str(library))
    commit_files(library, "Library", {"lib.txt": "1\n"})
    git(root, "submodule", "add", "-q", str(library), "vendor")
    git(root, "commit", "-qm", "Add the library")
    bridge.open("with")
    bridge.sh("cd vendor; echo 2 >lib.txt; git commit -qam Two")
    assert bridge("git_log", path="vendor")["commits"][0]["subject"] == "Two"
    assert "a submodule" in refusal(bridge.plan, "with")
    bridge.apply("with")
    assert (root / "vendor/lib.txt").read_text() == "2\n"
