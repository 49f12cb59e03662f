"""Git in a command loses no work. Real git runs on a copy view, here, with no container."""

import os
import random
import subprocess
from contextlib import closing
from dataclasses import dataclass

import pytest
from hitch.snapshots.copy import CopyView

from hitch.gate.history import list_changed_paths
from hitch.git.filtered.cache import link_filtered_repository
from hitch.git.repository import discover_registration
from hitch.sandbox import git_guard, git_trace
from hitch.sandbox.changes import apply_changes
from hitch.sandbox.git_guard import GitHint, inspect_git
from hitch.sandbox.git_trace import GitTrace
from hitch.sandbox.request import CommandRequest
from hitch.snapshots.file_changes import filter_changes
from hitch.workspace.root import Root
from hitch.workspace.scanning import Scanner
from support.local import Tools
from support.trees import git, repository, snapshot, write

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
    def __init__(self, folder, root, monkeypatch):
        self.root, self.folder, self.monkeypatch = root, folder, monkeypatch
        self.tools = Tools(folder / "state", discover_registration(root))
        self.count = 0

    def __call__(self, script):
        self.count += 1
        slot, workspace = self.folder / f"slot{self.count}", self.tools.workspace
        top, view, log = slot / "top", slot / "view", slot / "trace"
        for folder in (top, view):
            folder.mkdir(parents=True)
        log.touch()
        scan = Scanner().scan(workspace.top())
        link_filtered_repository(workspace, scan, self.folder / "cache", top / ".git")
        self.monkeypatch.setattr(git_trace, "VIEW", str(view))
        environment = {"PATH": os.environ["PATH"], "HOME": str(slot), "GIT_TRACE2_EVENT": str(log)}
        with closing(Root(str(view))) as written:
            copy = CopyView(written, scan, [top])
            subprocess.run(["bash", "-c", script], cwd=view, env=environment)
            (trace := GitTrace()).add(log.read_bytes())
            found = copy.read_changes()
            outcome = inspect_git(top / ".git", found, trace.take())
            request = CommandRequest(workspace, workspace.top(), ("bash", "-c", script))
            approvals = self.tools.services.approvals
            untrusted = list(filter_changes(found, set()))
            applied = apply_changes(
                self.tools.gate, approvals, request, scan, untrusted, outcome, None
            )
        withheld = {path for path, reason in applied.withheld.items() if reason == "git"}
        steps = applied.record.steps if applied.record else ()
        changes = {each.path: each.action for each in list_changed_paths(steps)}
        return Ran(
            changes, withheld, withheld & applied.approval_paths, applied.git_hint, applied.withheld
        )


def make_history(root):
    repository(root, dict.fromkeys(["clean", "edited", "staged", "src/a"], "1\n"))
    git(root, "tag", "v1")
    for number in "23":
        git(write(root, {"clean": f"{number}\n"}), "commit", "-qam", number)


@pytest.fixture
def sh(tmp_path, root, monkeypatch):
    make_history(root)
    git(write(root, OWNERS), "add", "staged", "added")
    return Shell(tmp_path, root, monkeypatch)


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
    GitHint.UNTRACKED: ["git rm -r --cached .; git clean -fd"],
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
    GitHint.DELETED: [
        "git restore --source=HEAD~1 .",
        "git restore -sv1 src",
        "git -C src restore -s v1 .",
        "git checkout --no-overlay HEAD~1 -- .",
        "git reset --hard; git revert --no-commit HEAD",
        "git reset --hard; git show HEAD | git apply -R",
        "git diff v1 -- clean | git apply -R",
        "git show HEAD~1:clean >clean",
        "git show origin/main:clean >clean",
        "git reset --hard HEAD~1; git reset --soft ORIG_HEAD",
        "git reset v1 -- .; git clean -fd",
        "env -i PATH=$PATH git restore -SW --source=HEAD~1 .",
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
        ("git diff HEAD~1", GitHint.HISTORY),
        ("git blame clean", GitHint.HISTORY),
        ("git switch only-on-the-host", GitHint.HISTORY),
        ("git stash; git stash pop", None),
    ],
)
def test_the_hint_says_what_is_false_or_does_not_last(sh, script, hint):
    ran = sh(f"{script}; echo more >>edited")
    assert (ran.changes, ran.reasons, ran.hint) == ({"edited": "update"}, {}, hint)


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
    monkeypatch.setattr(git_guard, "MAX_MOVES", 2)
    for script in ("echo mine >m0", "mv m0 m1", "mv m1 m2", "echo mine >other"):
        sh(script)
    ran = sh("git clean -f m2 other")
    assert (ran.changes, ran.asked) == ({"other": "delete"}, {"m2"})


def test_other_line_endings_than_gits_are_no_work(sh):
    git(sh.root, "config", "core.autocrlf", "true")
    write(sh.root, {"clean": "3\r\n"})
    sh("echo mine >>clean")
    assert sh("git restore clean").changes == {"clean": "update"}


def test_a_subfolder(tmp_path, root, monkeypatch):
    make_history(root)
    write(root, {"src/new": "owner\n"})
    sh = Shell(tmp_path, root / "src", monkeypatch)
    assert sh("git reset --hard HEAD~1").withheld == {".git", "a"}
    sh("echo mine >>a")
    ran = sh("git checkout .; git clean -fd")
    assert (ran.changes, ran.asked) == ({"a": "update"}, {"new"})


def test_before_the_first_commit(tmp_path, root, monkeypatch):
    git(write(root, {"a": "owner\n"}), "init", "-b", "main")
    sh = Shell(tmp_path, root, monkeypatch)
    assert sh("git switch -c other; git add a; echo x >b").changes == {"b": "create"}
    assert sh(f"echo x >c; git add .; {COMMIT} -m x").hint is GitHint.COMMIT
    ran = sh("git clean -fd")
    assert (ran.changes, ran.asked) == ({"b": "delete"}, {"a"})


def test_without_a_repository(tmp_path, root, monkeypatch):
    sh = Shell(tmp_path, write(root, {"a": "owner\n"}), monkeypatch)
    assert sh(f"git init; echo x >b; git add .; {COMMIT} -m x").changes == {"b": "create"}
    assert sh(f"git init; {COMMIT} --allow-empty -m x; git stash -u").hint is GitHint.STASH
    assert sh("git init; git clean -fd").asked == {"a"}


@pytest.mark.parametrize(
    ("module", "limit", "script"),
    [
        (git_guard, "MAX_BYTES", "git switch -c other"),
        (git_guard, "MAX_FILES", "git switch -c other"),
        (git_trace, "MAX_PROCESSES", "git status"),
        (git_trace, "MAX_OPERANDS", "git diff clean"),
        (git_guard, "MAX_COMPARED_BYTES", "git restore clean"),
    ],
)
def test_over_a_limit_it_fails_closed(sh, monkeypatch, module, limit, script):
    monkeypatch.setattr(module, limit, 0)
    assert "src/a" in sh(f"{script}; rm src/a").withheld


@pytest.mark.parametrize(
    "noise", [b'{"event":"start","sid\n', b"x" * (git_trace.MAX_LINE_BYTES + 1)]
)
def test_a_garbled_trace_counts_as_the_worst(noise):
    (trace := GitTrace()).add(noise)
    assert trace.take().discards
    assert not trace.take().ran


def test_a_command_without_git_has_no_repository_read(sh, monkeypatch):
    monkeypatch.delattr("hitch.sandbox.git_guard._read_sent_refs")
    monkeypatch.delattr("hitch.sandbox.git_guard._UncommittedWork")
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
