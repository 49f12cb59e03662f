"""Git in a command loses no work. Real git runs on a working copy, with no container."""

import os
import random
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from hitch.git.repository import discover_registration
from hitch.policy.load import builtin_policy
from hitch.sandbox import git_guard, git_trace, uncommitted_work
from hitch.sandbox.git_guard import GitHint
from hitch.sandbox.git_trace import GitTrace
from support.plain_sandbox import plain_sandbox_tools
from support.trees import SECRET, git, repository, snapshot, write

COMMIT = "git -c user.name=x -c user.email=x commit -q"
OWNERS = {"edited": "owner\n", "staged": "owner\n", "added": "owner\n", "notes/new": "owner\n"}


@dataclass
class Ran:
    changes: dict
    # The paths withheld for `git`, and those of them that the owner is asked about.
    withheld: set
    asked: set
    hint: GitHint | None
    reasons: dict


class Shell:
    def __init__(self, tools, root):
        self.tools, self.root = tools, root

    def __call__(self, script):
        result = self.tools("run_command", command=["bash", "-c", script])
        reasons = {each["path"]: each["reason"] for each in result["withheld"]}
        withheld = {path for path, reason in reasons.items() if reason == "git"}
        asked = {each["path"] for each in result["withheld"] if each.get("approvalId")}
        changes = {each["path"]: each["action"] for each in result["changes"]}
        hint = next((each for each in GitHint if each in (result["hint"] or "")), None)
        return Ran(changes, withheld, withheld & asked, hint, reasons)


@pytest.fixture
def open_shell(tmp_path):
    with ExitStack() as stack:

        def start(root):
            tools = plain_sandbox_tools(tmp_path / "bridge", discover_registration(root))
            return Shell(stack.enter_context(tools), root)

        yield start


def make_history(root):
    repository(root, dict.fromkeys(["clean", "edited", "staged", "src/a"], "1\n"))
    git(root, "tag", "v1")
    for number in "23":
        git(write(root, {"clean": f"{number}\n"}), "commit", "-qam", number)


@pytest.fixture
def sh(open_shell, root):
    make_history(root)
    git(write(root, OWNERS), "add", "staged", "added")
    return open_shell(root)


NOTHING_LANDS = {
    GitHint.MOVED: [
        "git reset --hard HEAD~1",
        "git reset --soft v1",
        "git checkout -f HEAD~1",
        "git switch -f --detach v1",
        "git reset --hard; git switch --orphan other",
        "git checkout --orphan other",
        "git reset --hard; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~2",
        "git reset --hard; git bisect start HEAD v1",
        "git reset --hard HEAD~1; git pack-refs --all",
        "env -i PATH=$PATH git reset --hard HEAD~1",
    ],
    GitHint.COMMIT: [
        f"{COMMIT} -am x",
        f"{COMMIT} --amend -m x",
        f"git switch -c side; {COMMIT} -am x; git switch main",
    ],
    GitHint.STASH: [
        "git stash",
        "git stash -u; git pack-refs --all",
        "git stash; echo x >edited; git add edited; git stash pop",
    ],
    GitHint.SPARSE: ["git sparse-checkout set notes"],
    GitHint.UNREADABLE: [
        "git stash; rm -rf .git",
        "rm .git/HEAD",
        "echo nonsense >.git/HEAD",
        "echo nonsense >.git/packed-refs",
        "rm .git/HEAD; mkfifo .git/HEAD",
        "mv .git/packed-refs .git/p; ln -s p .git/packed-refs",
        "mv .git .g; ln -s .g .git",
    ],
}


@pytest.mark.parametrize(
    ("hint", "script"),
    [pytest.param(h, each, id=each) for h, scripts in NOTHING_LANDS.items() for each in scripts],
)
def test_nothing_lands(sh, hint, script):
    before = snapshot(sh.root)
    ran = sh(f"{script}; echo x >mine")
    assert snapshot(sh.root) == before
    assert (ran.hint, ran.asked) == (hint, set())
    assert {".git", "mine"} <= ran.withheld


TRACKED, UNTRACKED = {"edited", "staged", "added"}, {"notes/new"}


@pytest.mark.parametrize(
    ("script", "asked"),
    [
        ("git reset --hard", TRACKED),
        ("git checkout -f", TRACKED),
        ("git switch -f main", TRACKED),
        ("git restore -SW .", TRACKED),
        ("git checkout .", {"edited"}),
        ("git -c a.b=c restore . && echo more >>edited", {"edited"}),
        ("git clean -fd", UNTRACKED),
        ("git clean -fdx -e.env", UNTRACKED),
        ("git stash -u; git stash drop", TRACKED | UNTRACKED),
        ("git stash; git stash clear", TRACKED),
        ("git diff | git apply -R", {"edited"}),
        ("git show HEAD:edited >edited", {"edited"}),
        ("git archive HEAD | tar x --no-same-permissions", {"edited", "staged"}),
        ("git rm -f edited", {"edited"}),
        (f"git switch --detach; {COMMIT} -am x; git switch main", TRACKED),
        ("env -i PATH=$PATH git checkout .", {"edited"}),
        ("git rm -rf --cached .; git clean -fd edited notes", {"edited", "notes/new"}),
        ("git restore --source=HEAD~1 edited", {"edited"}),
        ("git reset --hard HEAD~1; git reset --hard ORIG_HEAD", TRACKED),
    ],
)
def test_the_owner_is_asked_before_their_work_is_discarded(sh, script, asked):
    before = snapshot(sh.root)
    ran = sh(f"{script}; echo x >mine")
    assert (ran.withheld, ran.asked, ran.hint) == (asked, asked, GitHint.OWNERS_WORK)
    (sh.root / "mine").unlink()
    assert snapshot(sh.root) == before


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "git status; git diff; git diff HEAD -- clean; git log -3; git describe --tags --dirty",
        "git show -s --format=%ci HEAD; git rev-list v1..HEAD; git clean -nd",
        "git switch -c other",
        "git checkout -b other; git pack-refs --all",
        "git switch --detach",
        "git worktree add --detach ~/other v1",
        "git stash; cat edited; git stash pop",
        "git stash -u; git stash pop --index",
        "git add -A; git reset; git restore --staged .; git tag v2",
        "git -c user.useConfigOnly=true commit -am 'Fails for want of a name'",
        f"(cd; git init -q t; cd t; {COMMIT} --allow-empty -m x; git show; git reset --hard)",
    ],
)
def test_ordinary_work_lands_beside_harmless_git(sh, script):
    ran = sh(f"{script}; echo more >>edited; mv notes/new moved; rm added clean; : >staged")
    assert ran.reasons == {}
    assert ran.changes.keys() == {"edited", "notes/new", "moved", "added", "clean", "staged"}


@pytest.mark.parametrize(
    ("script", "hint"),
    [
        ("git switch -c other", GitHint.USE_GIT_COMMIT),
        ("git -c user.useConfigOnly=true commit -am x", GitHint.USE_GIT_COMMIT),
        ("git tag v2", GitHint.USE_GIT_COMMIT),
        ("git diff HEAD~1; git blame clean", None),
        ("git stash; git stash pop", None),
    ],
)
def test_the_hint_says_what_does_not_last(sh, script, hint):
    ran = sh(f"{script}; echo more >>edited")
    assert (ran.changes, ran.reasons, ran.hint) == ({"edited": "update"}, {}, hint)


@pytest.mark.parametrize(
    "script",
    [
        "git restore --source=HEAD~1 clean",
        "git checkout HEAD~1 -- clean",
        "git show HEAD~1:clean >clean",
        "git show HEAD | git apply -R",
        "git stash -u; git revert -n HEAD; git reset; git stash pop",
    ],
)
def test_a_file_from_an_older_commit_is_written_as_an_edit(sh, script):
    ran = sh(script)
    assert (ran.changes, ran.reasons) == ({"clean": "update"}, {})
    assert (sh.root / "clean").read_text() == "2\n"


@pytest.mark.parametrize(
    "script",
    [
        "git checkout v1; git checkout -",
        "git bisect start HEAD v1; git bisect run grep -q 1 clean; git bisect reset",
    ],
)
def test_edits_land_after_a_visit_to_another_commit(sh, script):
    ran = sh(f"{script}; echo more >>edited; rm clean")
    assert (ran.changes, ran.reasons) == ({"edited": "update", "clean": "delete"}, {})


def test_a_visit_to_another_commit_does_not_take_an_ignored_file(sh):
    git(sh.root, "stash")
    git(write(sh.root, {"local": "old\n"}), "add", "local")
    git(sh.root, "commit", "-m", "Track")
    git(sh.root, "rm", "local")
    git(sh.root, "commit", "-m", "Untrack")
    write(sh.root, {"local": "owner\n", ".git/info/exclude": "local\n"})
    sh("git checkout HEAD~1; git checkout -")
    assert (sh.root / "local").read_text() == "owner\n"


def test_a_visit_to_another_commit_does_not_undo_a_deletion(sh):
    (sh.root / "clean").unlink()
    assert sh("git checkout v1; git checkout -").asked == {"clean"}
    assert not (sh.root / "clean").exists()


def test_giving_up_the_owners_merge_waits_for_them(open_shell, root):
    make_history(root)
    git(root, "switch", "-c", "side", "v1")
    git(write(root, {"src/a": "side\n"}), "commit", "-am", "Side")
    git(root, "switch", "main")
    git(root, "merge", "--no-commit", "side")
    ran = open_shell(root)("git merge --abort")
    assert (ran.changes, ran.asked) == ({}, {"src/a"})


def test_hidden_tracked_files_are_not_missed(open_shell, root):
    make_history(root)
    git(write(root, {".env": SECRET, "keys/a.pem": f"{SECRET}!"}), "add", ".")
    git(root, "commit", "-m", "Secrets")
    sh = open_shell(write(root, {".env": f"{SECRET}?"}))
    assert sh.tools.sh("git status -s; git diff HEAD; git fsck --no-dangling 2>&1")["stdout"] == ""
    before = snapshot(root)
    ran = sh("git checkout v1; git checkout -; git reset --hard; git clean -fd")
    assert (ran.changes, ran.reasons, snapshot(root)) == ({}, {}, before)


def test_status_is_clean_when_bulky_data_is_left_out(tmp_path, root):
    make_history(root)
    write(root, {"src/data/big": bytes(2 * 2**20)})
    policy = builtin_policy()
    limits = policy.sandbox.model_copy(update={"project_mb": 1})
    policy = policy.model_copy(update={"sandbox": limits})
    with plain_sandbox_tools(tmp_path / "bridge", root, policy=policy) as tools:
        result = tools.sh("git status -s; git clean -fdx; ls src")
    assert (result["stdout"], result["changes"], result["withheld"]) == ("a\n", [], [])
    assert (root / "src/data/big").exists()


@pytest.fixture
def with_submodule(open_shell, tmp_path, root):
    make_history(root)
    make_history(library := tmp_path / "library")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    git(root, "commit", "-m", "Library")
    return open_shell(write(root, {"lib/edited": "owner\n"}))


@pytest.mark.parametrize(
    ("script", "hint"), [("git stash", GitHint.STASH), ("git reset --hard v1", GitHint.MOVED)]
)
def test_nothing_lands_from_a_submodule(with_submodule, script, hint):
    before = snapshot(with_submodule.root)
    ran = with_submodule(f"cd lib; {script}; git config a.b c")
    assert (ran.hint, snapshot(with_submodule.root)) == (hint, before)
    assert {"lib/.git", "lib/edited"} <= ran.withheld <= {"lib/.git", "lib/edited", "lib/clean"}


def test_the_owners_work_in_a_submodule_waits(with_submodule):
    with_submodule("echo mine >>lib/clean")
    ran = with_submodule("git -C lib checkout .")
    assert (ran.changes, ran.asked) == ({"lib/clean": "update"}, {"lib/edited"})


def test_the_models_own_work_is_discarded_with_no_question(sh):
    before = snapshot(sh.root)
    sh.tools("apply_patch", patch="--- a/clean\n+++ b/clean\n@@ -1 +1 @@\n-3\n+4\n")
    sh("echo 5 >>clean; chmod +x clean; mkdir made; mv src/a made; ln -s a made/link")
    ran = sh("git restore clean src; git clean -fd made")
    assert ran.withheld == set()
    assert snapshot(sh.root) == before


def test_only_the_owners_part_waits(sh):
    sh("echo mine >>clean; echo mine >notes/mine")
    ran = sh("git checkout .; git clean -fd")
    assert ran.changes == {"clean": "update", "notes/mine": "delete"}
    assert ran.asked == {"edited", "notes/new"}


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("echo mine >>edited", "edited"),
        ("mv notes/new moved", "moved"),
        ("mv notes/new moved; echo mine >>moved", "moved"),
        ("mv notes/new clean", "clean"),
    ],
)
def test_the_owners_work_stays_theirs_after_the_model_touches_it(sh, script, path):
    sh(script)
    sh(f"echo again >>{path}")
    assert path in sh("git checkout .; git clean -fd").asked


def test_an_undone_deletion_and_a_later_edit_are_the_owners(sh):
    sh("rm notes/new")
    (deletion,) = sh.tools.gate.journal.latest({sh.tools.workspace.id})
    sh.tools("undo_change", change_id=deletion.id)
    sh("echo mine >>clean; echo mine >made")
    write(sh.root, {"clean": "owner\n", "made": "owner\n"})
    assert sh("git restore clean; git clean -fd").asked == {"notes/new", "clean", "made"}


def test_a_rename_and_a_mode_are_work_too(sh):
    git(sh.root, "mv", "src/a", "src/b")
    (sh.root / "clean").chmod(0o755)
    ran = sh("git reset --hard")
    assert (ran.changes, ran.asked) == ({}, TRACKED | {"src/a", "src/b", "clean"})


def test_a_file_and_a_folder_that_change_places_wait_as_a_whole(sh):
    before = snapshot(sh.root)
    assert sh("git clean -fd; echo x >notes").changes == {}
    assert sh("git clean -fd; mkdir -p notes/new; echo x >notes/new/x").changes == {}
    assert snapshot(sh.root) == before


def test_a_file_that_was_renamed_too_often_counts_as_the_owners(sh, monkeypatch):
    monkeypatch.setattr(uncommitted_work, "MAX_MOVES", 2)
    for script in ("echo mine >m0", "mv m0 m1", "mv m1 m2", "echo mine >other"):
        sh(script)
    ran = sh("git clean -f m2 other")
    assert (ran.changes, ran.asked) == ({"other": "delete"}, {"m2"})


def test_other_line_endings_than_gits_are_no_work(sh):
    git(sh.root, "config", "core.autocrlf", "true")
    write(sh.root, {"clean": "3\r\n"})
    sh("echo mine >>clean")
    assert sh("git restore clean").changes == {"clean": "update"}


def test_a_subfolder(open_shell, root):
    make_history(root)
    write(root, {"src/new": "owner\n"})
    sh = open_shell(root / "src")
    assert sh("git reset --hard HEAD~1").withheld == {".git"}
    sh("echo mine >>a")
    ran = sh("git checkout .; git clean -fd")
    assert (ran.changes, ran.asked) == ({"a": "update"}, {"new"})


def test_before_the_first_commit(open_shell, root):
    git(write(root, {"a": "owner\n"}), "init", "-b", "main")
    sh = open_shell(root)
    assert sh("git switch -c other; git add a; echo x >b").changes == {"b": "create"}
    assert sh(f"echo x >c; git add .; {COMMIT} -m x").hint is GitHint.COMMIT
    ran = sh("git clean -fd")
    assert (ran.changes, ran.asked) == ({"b": "delete"}, {"a"})


def test_without_a_repository(open_shell, root):
    sh = open_shell(write(root, {"a": "owner\n"}))
    assert sh(f"git init; echo x >b; git add .; {COMMIT} -m x").changes == {"b": "create"}
    assert sh(f"git init; {COMMIT} --allow-empty -m x; git stash -u").hint is GitHint.STASH
    assert sh("git init; git clean -fd").asked == {"a"}


@pytest.mark.parametrize(
    ("module", "limit", "script"),
    [
        (git_guard, "MAX_BYTES", "git switch -c other; git pack-refs --all"),
        (git_guard, "MAX_FILES", "git switch -c other"),
        (git_trace, "MAX_PROCESSES", "git status"),
        (git_trace, "MAX_OPERANDS", "git restore clean"),
        (uncommitted_work, "MAX_COMPARED_BYTES", "git restore src"),
    ],
)
def test_over_a_limit_it_fails_closed(sh, monkeypatch, module, limit, script):
    path = "edited" if module is git_trace else "src/a"
    monkeypatch.setattr(module, limit, 0)
    assert path in sh(f"{script}; rm {path}").withheld


@pytest.mark.parametrize(
    "noise", [b'{"event":"start","sid\n', b"x" * (git_trace.MAX_LINE_BYTES + 1)]
)
def test_a_garbled_trace_counts_as_the_worst(noise):
    (trace := GitTrace()).add(noise)
    assert trace.take().discards_all
    assert not trace.take().ran


def test_a_command_without_git_has_no_repository_read(sh, monkeypatch):
    monkeypatch.delattr("hitch.sandbox.git_guard._read_refs")
    monkeypatch.delattr("hitch.sandbox.git_guard.UncommittedWork")
    assert sh("rm edited").changes == {"edited": "delete"}


WALK = [
    *("git stash", "git stash -u", "git stash pop", "git stash apply", "git stash drop"),
    *("git reset", "git reset --hard", "git reset --hard HEAD~1", "git reset --soft ORIG_HEAD"),
    *("git checkout .", "git checkout -f", "git checkout v1", "git checkout -f main"),
    *("git switch -c x", "git switch main", "git switch --orphan o", "git switch --detach"),
    *("git restore .", "git restore -s HEAD~1 .", "git restore --staged .", "git add -A"),
    *("git clean -fd", "git clean -fdx", "git rebase --autostash v1", "git revert -n HEAD"),
    *(f"{COMMIT} -am x", "echo mine >>clean", "echo mine >made", "git rm -r --cached ."),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("HITCH_TEST_WALKS", "2"))))
def test_a_random_walk_keeps_the_owners_work(sh, seed):
    choose = random.Random(seed)
    for _ in range(25):
        script = "; ".join(choose.choices(WALK, k=choose.randint(1, 4)))
        sh(script)
        assert {name: (sh.root / name).read_text() for name in OWNERS} == OWNERS, script
        assert (sh.root / "src/a").read_text() == "1\n", script
