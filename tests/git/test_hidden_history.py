"""No revision, range, search or blame shows a hidden file, or confirms a guess at its content."""

import shutil

import pytest

from hitch.common.callers import Scope
from hitch.git import changes
from hitch.git.repository import discover_registration
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Decision
from support.local import Tools
from support.trees import SECRET, commit_files, git, repository, write

CONTENT = "".join(f"{SECRET} {number}\n" for number in range(20))
DENIED = "ACCESS_DENIED_SENSITIVE_FILE"


def ask_everything(path, ref):
    return [
        ("read_file", {"path": path, "ref": ref}),
        ("git_log", {"blame": path, "ref": ref}),
        ("git_log", {"ref": ref}),
        ("git_log", {"ref": f"{ref}..HEAD"}),
        ("git_log", {"ref": ref, "search": SECRET}),
        ("git_diff", {"ref": ref}),
        ("git_diff", {"ref": f"HEAD...{ref}"}),
    ]


def assert_hidden(tools, root, path):
    """HEAD~1 has the secret at `path`, and HEAD does not."""
    blob = git(root, "rev-parse", f"HEAD~1:{path}")[:7]
    for name, arguments in (*ask_everything(path, "HEAD~1"), ("git_diff", {"ref": "HEAD~1.."})):
        outcome = tools.outcome(name, **arguments)
        if path in arguments.values():
            assert outcome.data["error"] == DENIED
        else:
            assert not outcome.is_error
            assert not any(word in outcome.text for word in (SECRET, path, blob))
    assert tools("git_log", search=SECRET)["commits"] == []
    assert tools("git_diff", ref="HEAD~1..")["withheld"] == 1


@pytest.mark.parametrize("path", [".env", "gone/.aws/config", "gone/k.pem.bak", "sub/notes"])
def test_a_denied_file_that_no_longer_exists(tools, root, path):
    repository(root, {path: CONTENT, "sub/.c2cignore": "notes\n"})
    commit_files(root, "Remove", {path: None, "a": "visible\n"})
    assert_hidden(tools, root, path)
    assert "+visible" in tools("git_diff", ref="HEAD~1..")["diff"]


@pytest.mark.parametrize("rules", ["notes\n", b"\xff{"], ids=["valid", "not valid"])
def test_a_removed_folder_keeps_its_c2cignore(tools, root, rules):
    repository(root, {"old/x": ""})
    # This search of the history is cached, and has to be brought up to date.
    commit_files(root, "Other", {"old/x": None})
    tools("read_file", path="old/x", ref="HEAD~1")
    commit_files(root, "Add", {"sub/deep/notes": CONTENT})
    git(root, "branch", "before-the-rule")
    commit_files(root, "Rule", {"sub/.c2cignore": rules})
    shutil.rmtree(root / "sub")
    assert "notes" not in tools.outcome("git_status").text
    assert SECRET not in tools("git_diff")["diff"]
    git(root, "commit", "-am", "Remove")
    for name, arguments in ask_everything("sub/deep/notes", "before-the-rule"):
        assert SECRET not in tools.outcome(name, **arguments).text
    assert tools("git_log", search=SECRET)["commits"] == []


@pytest.mark.parametrize("is_removal_committed", [True, False])
def test_making_a_removed_folder_again_reveals_nothing(tools, root, is_removal_committed):
    git(repository(root, {"sub/notes": CONTENT, "sub/.c2cignore": "notes\n"}), "tag", "old")
    shutil.rmtree(root / "sub")
    if is_removal_committed:
        git(root, "commit", "-am", "Remove")
    write(root, {"sub/notes": "the model's\n"})
    for name, arguments in (*ask_everything("sub/notes", "old"), ("git_diff", {})):
        assert SECRET not in tools.outcome(name, **arguments).text
    write(root, {"sub/.c2cignore": ""})
    assert tools("read_file", path="sub/notes", ref="old")["content"] == CONTENT


def test_a_c2cignore_counts_once_only_the_branch_has_moved_to_it(tools, root):
    repository(root, {"sub/notes": CONTENT, "sub/.c2cignore": "notes\n", "sub/a": ""})
    commit_files(root, "Remove", {"sub/notes": None, "sub/.c2cignore": None})
    write(root, {"sub/a": "edited"})
    tools("git_diff")
    git(root, "update-ref", "refs/heads/main", "HEAD~1")
    assert SECRET not in tools("git_diff", mode="staged")["diff"]


def test_a_c2cignore_that_is_staged_after_the_first_look_counts(tools, root):
    write(repository(root, {"sub/notes": CONTENT, "sub/a": ""}), {"sub/a": "edited"})
    tools("git_diff")
    git(write(root, {"sub/.c2cignore": "notes\n"}), "add", ".")
    shutil.rmtree(root / "sub")
    assert SECRET not in tools("git_diff")["diff"]


@pytest.mark.parametrize("is_intended", [True, False])
def test_a_new_c2cignore_has_no_blob_to_read(tools, root, is_intended):
    write(repository(root, {"a": "a"}), {"sub/.c2cignore": "notes\n", "other/b": "visible\n"})
    if is_intended:
        git(root, "add", "--intent-to-add", "sub")
    assert "+visible" in tools("git_diff", mode="head")["diff"]


def test_a_removed_folder_keeps_a_c2cignore_that_is_only_staged(tools, root):
    repository(root, {"sub/notes": CONTENT})
    git(write(root, {"sub/.c2cignore": "not*\n"}), "add", ".")
    shutil.rmtree(root / "sub")
    assert "notes" not in tools.outcome("git_status").text
    for name, arguments in (*ask_everything("sub/notes", "HEAD"), ("git_diff", {})):
        assert SECRET not in tools.outcome(name, **arguments).text


def test_a_removed_folder_keeps_a_c2cignore_that_only_a_merge_has(tools, root):
    git(repository(root, {"sub/notes": CONTENT}), "switch", "-c", "side")
    commit_files(root, "Side", {"a": ""})
    git(root, "switch", "main")
    git(root, "merge", "--no-ff", "--no-commit", "side")
    commit_files(root, "Merge", {"sub/.c2cignore": "notes\n"})
    git(root, "branch", "merged")
    git(root, "reset", "--hard", "side")
    commit_files(root, "Remove", {"sub/notes": None})
    shutil.rmtree(root / "sub", ignore_errors=True)
    assert tools.error("read_file", path="sub/notes", ref="merged")["error"] == DENIED


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_settings_that_were_committed_and_are_now_ignored(tools, root, is_on_disk):
    repository(root, {"config/database.yml": CONTENT, "config/app.yml": "old\n"})
    commit_files(root, "Ignore", {"config/database.yml": None, ".gitignore": "*.yml\n"})
    write(root, {"config/database.yml": "now\n"} if is_on_disk else {})
    assert_hidden(tools, root, "config/database.yml")
    assert tools("read_file", path="config/app.yml", ref="HEAD~1")["content"] == "old\n"


def test_only_the_committed_version_of_an_allowed_file(tmp_path, root):
    repository(root, {".env": CONTENT})
    commit_files(root, "Dummy", {".env": "KEY=dummy\n"})
    policy = builtin_policy()
    paths = policy.paths.model_copy(update={"allow_committed_in": {str(root): (".env",)}})
    tools = Tools(tmp_path / "state", root, policy=policy.model_copy(update={"paths": paths}))
    assert tools("read_file", path=".env", ref="HEAD")["content"] == "KEY=dummy\n"
    assert_hidden(tools, root, ".env")
    for offset in (0, 1):
        assert tools.error("git_log", blame=".env", offset=offset)["error"] == DENIED


def test_a_repository_that_was_committed_as_files(tools, root):
    files = dict.fromkeys(["bare/HEAD", "bare/refs/x", "bare/objects/x"], CONTENT)
    commit_files(repository(root, files), "Remove", dict.fromkeys(files))
    assert tools.error("read_file", path="bare/objects/x", ref="HEAD~1")["error"] == DENIED


def test_symlinks_in_a_tree_are_followed_and_checked(tmp_path, root):
    links = {"ok": "d/a", "dir": "d", "env": "d/../.env", "up": "../x", "abs": "/x", "loop": "loop"}
    # The answer does not say whether a denied file exists.
    links["absent"] = ".npmrc"
    write(root, {"app/d/a": "visible\n", "app/.env": CONTENT, "x": CONTENT})
    for name, target in links.items():
        (root / "app" / name).symlink_to(target)
    commit_files(repository(root, {}), "Remove", dict.fromkeys(f"app/{name}" for name in links))
    tools = Tools(tmp_path / "state", discover_registration(root / "app"))
    for path in ("ok", "dir/a"):
        assert tools("read_file", path=path, ref="HEAD~1")["content"] == "visible\n"
    errors = [
        tools.error("read_file", path=path, ref="HEAD~1")
        for path in ("env", "absent", "up", "abs", "../x", "loop")
    ]
    codes = [DENIED, DENIED, *["PATH_OUTSIDE_WORKSPACE"] * 3, "INVALID_PATH"]
    assert [error["error"] for error in errors] == codes
    assert ".env" not in str(errors)


def test_what_is_on_no_branch_or_tag_cannot_be_named(tools, root):
    repository(root, {"a": "1\n"})
    amended = commit_files(root, "Mistake", {"a": CONTENT})
    git(root, "reset", "--hard", "HEAD~1")
    git(root, "update-ref", "refs/original/main", amended)
    git(write(root, {"a": CONTENT}), "stash")
    ids = git(root, "rev-parse", "stash", "stash:a", "stash^{tree}").split()
    unknown = ["stash", "refs/stash^2", "stash~1", "original/main", amended[:7], *ids]
    for ref in (*unknown, "stash@{0}", "HEAD@{1}", "@{-1}", ":/Mistake", "stash:a", "--all"):
        for name, arguments in ask_everything("a", ref):
            words = "No commit is called" if ref in unknown else "is not the name of one commit"
            assert words in tools.error(name, **arguments)["message"]


def test_a_search_gives_the_same_pages_for_a_right_and_a_wrong_guess(tools, root):
    repository(root, {})
    for number in range(4):
        commit_files(root, "Both", {".env": "right\n" * number, "a": f"{number}\n"})
    commit_files(root, "Visible", {"a": "right wrong\n", ".env": ""})
    right, wrong = (tools("git_log", search=text, limit=1) for text in ("right", "wrong"))
    assert right == wrong
    assert ([each["subject"] for each in right["commits"]], right["hasMore"]) == (
        ["Visible"],
        False,
    )


@pytest.mark.parametrize("path", [".", "n.txt"])
def test_a_renamed_secret(tools, root, path):
    commit_files(repository(root, {".npmrc": CONTENT}), "Between", {})
    git(root, "mv", ".npmrc", "n.txt")
    assert SECRET not in tools("git_diff", ref="HEAD~1", path=path)["diff"]
    commit_files(root, "Rename", {"n.txt": f"{CONTENT}{SECRET}\n"})
    for ref in ("HEAD~2", "HEAD~2..HEAD", "HEAD..HEAD~2"):
        assert SECRET not in tools("git_diff", ref=ref, path=path)["diff"]
    assert tools("git_log", search=SECRET, path=path)["commits"] == []


def test_a_diff_does_not_say_that_a_guess_is_like_a_hidden_file(tools, root):
    commit_files(repository(root, {".env": CONTENT}), "Remove", {".env": None})
    commit_files(root, "Guess", {"right": CONTENT, "wrong": "wrong\n"})
    for ref in ("HEAD~2", "HEAD~2..HEAD", "HEAD..HEAD~2"):
        shown = tools("git_diff", ref=ref)
        assert (shown["diff"].count("diff --git"), shown["withheld"]) == (2, 1)
        assert tools("git_diff", ref=ref, path="right")["diff"].count(SECRET) == 20


def test_a_denied_folder_counts_once_towards_the_limit(tools, root, monkeypatch):
    monkeypatch.setattr(changes, "MAX_HIDDEN_PATHS", 1)
    commit_files(repository(root, {}), "Add", {".aws/a": CONTENT, ".aws/b": CONTENT, "a": "1\n"})
    shown = tools("git_diff", ref="HEAD~1..")
    assert (shown["diff"], shown["withheld"]) == (git(root, "diff", "HEAD~1..", "a"), 2)
    commit_files(root, "More", {".env": CONTENT})
    assert tools.error("git_diff", ref="HEAD~2..")["error"] == "TOO_LARGE"


def blamed(tools, path):
    return [each["subject"] for each in tools("git_log", blame=path)["commits"]]


@pytest.mark.parametrize("names", [[".env"], [".env", ".npmrc"], ["../beside"]])
def test_blame_starts_where_a_file_stopped_being_hidden(tmp_path, root, names):
    app = repository(root, {"app/keep": ""}) / "app"
    commit_files(app, "Hidden", {names[0]: CONTENT})
    for old, new in zip(names, [*names[1:], "first"], strict=True):
        commit_files(app, f"To {new}", {old: None, new: CONTENT})
    commit_files(app, "Again", {names[0]: "again\n"})
    commit_files(app, "To second", {names[0]: None, "first": None, "second": f"{CONTENT}more\n"})
    git(root, "commit-graph", "write", "--reachable")
    tools = Tools(tmp_path / "state", discover_registration(app))
    assert blamed(tools, "second") == ["To first", "To second"]
    assert "before a rename" in tools("git_log", blame="second")["note"]


def test_blame_does_not_reach_a_hidden_file_through_a_merge(tools, root):
    git(repository(root, {".env": CONTENT}), "switch", "-c", "side")
    commit_files(root, "Hidden", {".env": f"{CONTENT}side\n"})
    git(root, "switch", "main")
    commit_files(root, "Rename", {".env": None, "n": CONTENT})
    git(root, "merge", "side", "-m", "Merge")
    assert blamed(tools, "n") == ["Rename", "Merge"]


def test_blame_refuses_if_it_cannot_find_the_rename(tools, root, monkeypatch):
    commit_files(repository(root, {".env": CONTENT}), "Rename", {".env": None, "n": CONTENT})
    monkeypatch.setattr("hitch.git.blame._list_deletions", lambda *_: [])
    assert tools.error("git_log", blame="n")["error"] == DENIED


def test_history_needs_the_scope_and_the_policy_of_git_log(tmp_path, root):
    repository(root, {"a": "1\n"})
    unscoped = Tools(tmp_path / "one", root, scopes=[Scope.READ])
    assert unscoped("read_file", path="a")["content"] == "1\n"
    assert unscoped.error("read_file", path="a", ref="HEAD")["error"] == "INSUFFICIENT_SCOPE"
    policy = builtin_policy().model_copy(update={"tools": {"git_log": Decision.DENY}})
    tools = Tools(tmp_path / "two", root, policy=policy)
    for name in ("read_file", "git_diff"):
        tools(name, path="a")
        assert tools.error(name, path="a", ref="HEAD") == tools.error("git_log")
