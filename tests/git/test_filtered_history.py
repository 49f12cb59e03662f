"""The history that a command gets is the real one, and holds nothing that is hidden."""

import random
import re
import shutil
import subprocess
import threading

import pytest

from hitch.git.filtered import build, cache, history, refs, segments
from hitch.git.filtered.build import HistoryNote
from hitch.policy.load import builtin_policy
from support.filtered import STATUS, Copies, assert_alike, commit, everything
from support.trees import SECRET, git, repository, write

SIGNATURE = "-----BEGIN PGP SIGNATURE-----\n\nc2lnbmVk\n-----END PGP SIGNATURE-----"


@pytest.fixture
def copies(tmp_path, root):
    with Copies(tmp_path, root) as copies:
        yield copies


def rev(folder, name):
    return git(folder, "rev-parse", name).strip()


def without_ids(text):
    return re.sub(r"[0-9a-f]{7,}", "ID", text)


def assert_absent(copy, words, blobs=()):
    found = everything(copy)
    for word in (*words, *blobs):
        assert word.encode() not in found, word
    for blob in blobs:
        assert bytes.fromhex(blob) not in found


def make_branches(root, secrets):
    """Makes a history with a merge, branches and tags. `secrets` come in the second commit."""
    git(repository(root, {"a": "one\n", "d/b": "1\n"}), "tag", "-am", "One", "v1.0")
    commit(root, {"a": "one\ntwo\n", **secrets}, "Add two")
    git(root, "branch", "stable")
    git(root, "switch", "-c", "topic/x")
    commit(root, {"d/b": "2\n"}, "Topic")
    git(root, "tag", "light")
    git(root, "switch", "main")
    commit(root, {"a": "one\ntwo\nbug\n"}, "Break it")
    git(root, "merge", "topic/x", "-m", "Merge")
    git(root, "tag", "-am", "Two", "v2.0")
    git(root, "tag", "-am", "Of a tag", "nested", "v1.0")
    commit(root, {"c": "3\n"}, "Last\n\nWith a body")
    git(root, "update-ref", "refs/remotes/origin/main", "HEAD~")
    git(root, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")


QUESTIONS = [
    *("blame -l a", "log -Stwo", "show --stat HEAD", "diff main stable", "describe", "branch -a"),
    *("log --graph --format=fuller --decorate main topic/x", "tag -n", "log origin..HEAD"),
    *("describe --tags topic/x", "cat-file -p nested"),
]


def test_a_history_without_hidden_files_is_the_real_one(copies, root):
    make_branches(root, {})
    assert_alike(copies(), root, ("show-ref", "-d"), *(each.split() for each in QUESTIONS))
    assert (copies.repository.note, copies.repository.hidden_in_history) == (None, set())
    assert git(copies(), "fsck") == ""


def test_with_hidden_files_only_the_ids_differ(copies, root):
    make_branches(root, {".env": SECRET, "d/k.pem": f"{SECRET}!"})
    copy = copies()
    git(copy, "fsck", "--strict")
    for question in map(str.split, QUESTIONS):
        assert without_ids(git(copy, *question)) == without_ids(git(root, *question))
    assert rev(copy, "v1.0") == rev(root, "v1.0")
    assert rev(copy, "stable") != rev(root, "stable")
    assert copies.repository.hidden_in_history == {".env", "d/k.pem"}


@pytest.mark.parametrize("length", [7, 40])
def test_a_real_id_stands_for_the_rewritten_commit(copies, root, length):
    make_branches(root, {".env": SECRET})
    copy, real = copies(), rev(root, "stable")[:length]
    assert rev(copy, f"{real}^{{commit}}") == rev(copy, "stable")
    for question in (f"log --format=%s {real}..HEAD", f"show {real}:a", f"diff {real} HEAD"):
        assert git(copy, *question.split()) == git(root, *question.split())
    git(copy, "bisect", "start", "HEAD", real)
    assert "Break it" in git(copy, "bisect", "run", "sh", "-c", "! grep -q bug a").split("first")[1]
    git(copy, "gc")
    git(copy, "clone", "--no-local", ".", "clone")


def test_no_hidden_name_content_or_blob_id_is_in_any_byte(copies, root):
    text = "".join(f"line {number}\n" for number in range(300))
    files = {
        # The packed `near` becomes a delta against this one.
        "id_rsa": f"{text}{SECRET} 1",
        ".aws/prod-keys": f"{SECRET} 2",
        "gone/deep/server.pem": f"{SECRET} 3",
        "own/payroll": f"{SECRET} 4",
        "former/ledger": f"{SECRET} 5",
        "config/database.yml": f"{SECRET} 6",
        "before-rename": f"{SECRET} 7",
        ".npmrc": f"{SECRET} 8",
    }
    rules = {".c2cignore": "payro*\n", "former/.c2cignore": "ledg*\n"}
    repository(root, files | rules | {"near": text, "gone/plain": "plain"})
    blobs = [rev(root, f"HEAD:{path}") for path in files]
    git(root, "tag", "blob", blobs[0])
    git(root, "tag", "-am", "A tree", "tree", "HEAD^{tree}")
    git(root, "notes", "add", "-m", SECRET)
    git(root, "mv", "before-rename", ".env")
    git(root, "mv", ".npmrc", "after-rename")
    git(root, "rm", "-rq", "gone", "former", "own")
    git(root, "rm", "--cached", "config/database.yml")
    git(write(root, {".gitignore": "database.y*\n"}), "add", ".gitignore")
    git(root, "commit", "-m", "Tidy")
    git(root, "rm", "after-rename")
    git(root, "commit", "-m", "Changes only what is hidden")
    git(write(root, {"near": SECRET}), "stash")
    git(write(root, {"staged.key": f"{SECRET} 9", "twin": f"{SECRET} 9"}), "add", ".")
    blobs.append(rev(root, ":twin"))
    (root / "twin").unlink()
    git(root, "remote", "add", "origin", f"https://me:{SECRET}@example.invalid/r")
    write(root, {".git/info/exclude": f"# {SECRET}", ".git/hooks/pre-commit": SECRET})
    git(root, "replace", rev(root, "HEAD:near"), blobs[1])
    git(root, "gc", "--aggressive")
    copy = copies()
    names = ("id_rsa", ".aws", "prod-keys", "deep", "server.pem", "payroll", "ledger", ".env")
    assert_absent(copy, (SECRET, *names, "database.yml", "npmrc", "staged.key", "invalid"), blobs)
    assert git(copy, "show", "HEAD~2:gone/plain", "HEAD:near") == f"plain{text}"
    assert git(copy, "log", "--format=%s") == git(root, "log", "--format=%s")
    assert git(copy, *STATUS) == "## main\n"
    git(copy, "fsck", "--strict")


def test_content_that_head_shows_is_no_secret_until_head_drops_it(copies, root):
    repository(root, {".env": "KEY=same", "example": "KEY=same", "empty.pem": "", "empty": ""})
    assert git(copies(), "ls-tree", "--name-only", "HEAD") == "empty\nexample\n"
    commit(root, {"example": "KEY="})
    assert_absent(copies(), ["KEY=same"])


def test_a_file_allowed_as_committed_has_no_older_versions(tmp_path, root):
    policy = builtin_policy()
    paths = policy.paths.model_copy(update={"allow_committed_in": {str(root): (".env",)}})
    commit(repository(root, {".env": SECRET}), {".env": "first dummy"})
    with Copies(tmp_path, root, policy=policy.model_copy(update={"paths": paths})) as copies:
        copy = copies()
        assert git(copy, "show", "HEAD:.env") == "first dummy"
        assert_absent(copy, [SECRET])
        commit(root, {".env": "second dummy"})
        assert_absent(copy := copies(), [SECRET, "first dummy"])
        assert_alike(copy, root)
        write(root, {".env": SECRET})
        assert_absent(copies(), [".env", "dummy"])


def test_a_rewritten_commit_or_tag_loses_its_signature(copies, root, tmp_path):
    def store(kind, text):
        return git(root, "hash-object", "-wt", kind, write(tmp_path, {"o": text}) / "o").strip()

    def sign_head():
        top, _, message = git(root, "cat-file", "commit", "HEAD").partition("\n\n")
        signature = SIGNATURE.replace("\n", "\n ")
        signed = f"{top}\nmergetag object {'1' * 40}\n type commit\ngpgsig {signature}\n\n{message}"
        git(root, "reset", head := store("commit", signed))
        tag = f"object {head}\ntype commit\ntag t\ntagger A <a@b> 1 +0000\n\nText\n{SIGNATURE}\n"
        return store("tag", tag)

    git(repository(root, {"a": ""}), "tag", "kept", sign_head())
    commit(root, {".env": SECRET}, "Subject\n\nparent of nothing")
    git(root, "tag", "rewritten", sign_head())
    copy = copies()
    assert rev(copy, "kept") == rev(root, "kept")
    assert git(copy, "cat-file", "tag", "rewritten").endswith("+0000\n\nText\n")
    assert not re.search("gpgsig|mergetag|PGP", git(copy, "cat-file", "commit", "HEAD"))
    assert git(copy, "log", "--format=%an %aI %B") == git(root, "log", "--format=%an %aI %B")


@pytest.mark.parametrize("restarts", [False, True])
def test_nothing_lingers_that_is_hidden_or_removed_later(copies, root, restarts):
    def check(gone):
        if restarts:
            copies.restart()
        assert_absent(copies(), [gone])

    repository(root, {"conf/prod": "first-secret", "a": "plain"})
    shutil.rmtree(root / "conf")
    commit(root, {"b": "second-secret"})
    git(root, "switch", "-c", "side")
    commit(root, {"c": "third-secret"})
    git(root, "switch", "main")
    git(write(root, {"d": "fourth-secret"}), "add", "d")
    assert len(set(re.findall(rb"[a-z]+-secret", everything(copies())))) >= 4
    git(root, "rm", "-f", "d")
    check("fourth-secret")
    git(root, "branch", "-D", "side")
    check("third-secret")
    git(write(root, {"b": "mended"}), "commit", "--amend", "-am", "Mended")
    git(root, "reflog", "expire", "--expire=now", "--all")
    git(root, "gc", "--prune=now")
    check("second-secret")
    write(root, {".c2cignore": "prod\n"})
    check("first-secret")
    assert copies.repository.hidden_in_history == {"conf/prod"}
    (root / ".c2cignore").unlink()
    assert rev(copies(), "HEAD") == rev(root, "HEAD")


@pytest.mark.parametrize("rule", ["staged", "committed", "on another branch"])
def test_a_removed_folder_keeps_its_c2cignore_for_staged_files(copies, root, rule):
    repository(root, {"sub/notes": f"{SECRET} 1"})
    git(root, "switch", "-c", "side")
    git(write(root, {"sub/.c2cignore": "not*\n"}), "add", ".")
    if rule != "staged":
        git(root, "commit", "-m", "Rule")
    if rule == "on another branch":
        git(root, "switch", "main")
    git(write(root, {"sub/notes": f"{SECRET} 2", "sub/notes-new": f"{SECRET} 3"}), "add", ".")
    blobs = [rev(root, name) for name in ("HEAD:sub/notes", ":sub/notes", ":sub/notes-new")]
    shutil.rmtree(root / "sub")
    assert_absent(copies(), [SECRET, "notes"], blobs)
    write(root, {"sub/notes": "the model's"})
    copies.restart()
    assert_absent(copies(), [SECRET], blobs)
    write(root, {"sub/.c2cignore": ""})
    assert rev(copies(), "HEAD") == rev(root, "HEAD")


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ("merge --no-commit --no-ff side", "MERGE_HEAD"),
        ("revert --no-commit HEAD~", "REVERT_HEAD"),
    ],
)
def test_an_unfinished_operation_shows_until_it_is_given_up(copies, root, start, name):
    repository(root, {".env": SECRET})
    commit(root, {"a": "1\n"}, "Add")
    commit(root, {})
    git(root, "switch", "-c", "side")
    commit(root, {"b": "1\n"}, "Side")
    git(root, "switch", "main")
    git(root, *start.split())
    question = ("log", "--format=%s", name)
    assert git(copy := copies(), *question) == git(root, *question)
    assert without_ids(git(copy, "status")) == without_ids(git(root, "status"))
    git(root, start.split()[0], "--quit")
    assert not (copies() / ".git" / name).exists()


def test_a_command_waits_for_a_medium_history_beside_a_long_one(copies, root, monkeypatch):
    monkeypatch.setattr(history, "QUICK_COMMITS", 1)
    monkeypatch.setattr(cache, "WAIT_SECONDS", 60)
    make_branches(root, {".env": SECRET})
    with build._LONG_BUILD:
        assert copies.update(waits=False).note is None


def test_a_command_waits_for_a_short_history_on_a_busy_machine(copies, root, monkeypatch):
    monkeypatch.setattr(cache, "WAIT_SECONDS", 0)
    make_branches(root, {".env": SECRET})
    assert copies.update(waits=False).note is None


def test_a_long_history_is_shallow_until_it_is_ready(copies, root, monkeypatch):
    monkeypatch.setattr(history, "QUICK_COMMITS", 1)
    monkeypatch.setattr(build, "AWAITED_COMMITS", 1)
    monkeypatch.setattr(history, "_UNSETTLED_COMMITS", 3)
    monkeypatch.setattr(build, "_LONG_BUILD", turn := threading.Lock())
    make_branches(root, {"d/old": SECRET})
    git(root, "rm", "d/old")
    commit(root, {})
    with turn:
        copy = copies(waits=False)
        assert copies.repository.note is HistoryNote.BUILDING
        assert git(copy, "rev-parse", "--is-shallow-repository") == "true\n"
        assert git(copy, "log", "--all", "--format=%s") == "More\n"
        assert_alike(copy, root)
        commit(root, {"c": "4\n"})
        assert_alike(copies(waits=False), root)
    assert_alike(copies(), root, ("log", "--all", "-p"))
    assert copies.repository.note is None
    with turn:
        write(root, {".c2cignore": "old\n"})
        assert_absent(copies(waits=False), [SECRET])
        # This stops the jobs that have the earlier history.
        assert copies.repository.hidden_in_history
        copies.restart()
    assert_absent(copy := copies(), [SECRET])
    assert git(copy, "rev-list", "--count", "HEAD") == "8\n"


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (history, "MAX_COMMITS", 3),
        (segments, "MAX_VERSIONS", 5),
        (segments, "MAX_BYTES", 10_000),
        (refs, "MAX_REFS", 1),
    ],
)
def test_over_a_limit_the_history_stays_shallow(tmp_path, root, monkeypatch, module, limit, value):
    monkeypatch.setattr(history, "QUICK_COMMITS", 1)
    monkeypatch.setattr(build, "RECENT_COMMITS", 2)
    monkeypatch.setattr(module, limit, value)
    repository(root, {"a": random.Random(0).randbytes(20_000), ".env": SECRET})
    for number in range(6):
        git(root, "tag", f"v{number}", commit(root, {"a": f"{number}\n"}))
    with Copies(tmp_path, root) as copies:
        git(copy := copies(), "fsck", "--strict")
        assert copies.repository.note is HistoryNote.CUT
    assert git(copy, "rev-parse", "--is-shallow-repository") == "true\n"
    assert git(copy, "rev-list", "--count", "HEAD") == "2\n"
    assert_absent(copy, [SECRET, ".env"])


def test_a_shallow_clone_and_then_all_of_it(tmp_path, copies, root):
    make_branches(origin := tmp_path / "origin", {".env": SECRET})
    git(root, "clone", "--depth=2", origin.as_uri(), ".")
    for note in (HistoryNote.SHALLOW, None):
        git(copy := copies(), "fsck", "--strict")
        assert copies.repository.note is note
        for question in ("log --format=%s", "rev-parse --is-shallow-repository", "blame -s a"):
            words = question.split()
            assert without_ids(git(copy, *words)) == without_ids(git(root, *words))
        assert_absent(copy, [SECRET])
        git(root, "fetch", "--depth=100")


@pytest.mark.parametrize(
    ("kind", "note", "count"),
    [("blob:none", HistoryNote.PARTIAL, 6), ("tree:0", HistoryNote.CUT, 1)],
)
def test_a_partial_clone_fetches_nothing(tmp_path, copies, root, kind, note, count):
    make_branches(origin := tmp_path / "origin", {})
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(root, "clone", f"--filter={kind}", origin.as_uri(), ".")
    copy = copies()
    assert (copies.repository.note, int(git(copy, "rev-list", "--count", "HEAD"))) == (note, count)
    assert git(copy, "status", "--short") == ""
    with pytest.raises(subprocess.CalledProcessError):
        git(copy, "show", "v1.0:a")


def test_git_works_in_a_submodule(tmp_path, copies, root):
    make_branches(origin := tmp_path / "origin", {".env": SECRET})
    git(repository(root, {"a": ""}), "submodule", "add", origin, "x/lib")
    commit(root, {})
    copy = copies()
    assert copies.repository.roots == {".git", "x/lib/.git"}
    assert git(copy, "status", "--short") == git(copy / "x/lib", "status", "--short") == ""
    assert git(copy / "x/lib", "log", "--format=%s") == git(origin, "log", "--format=%s")
    assert git(copy, "submodule", "foreach", "-q", "git tag -l v2*") == "v2.0\n"
    assert_absent(copy / "x/lib", [SECRET, ".env"])
    commit(root / "x/lib", {"c": "new\n"})
    assert git(copies(), "status", "--short") == " M x/lib\n"
    git(root, "submodule", "deinit", "-f", "x/lib")
    assert_alike(copy := copies(), root)
    assert not (copy / "x/lib/.git").exists()


def test_a_subfolder_has_nothing_of_the_rest(tmp_path, root):
    repository(root, {"sibling/s": SECRET})
    commit(root, {"x/app/a": "1\n", "x/app/.env": f"{SECRET}!", "sibling/t": ""}, "Inside")
    git(root, "tag", "-am", SECRET, "v1")
    real = commit(root, {"sibling/s": f"{SECRET}?"}, f"About {SECRET}")
    commit(root, {"x/app/a": "1\n2\n"}, "Again")
    with Copies(tmp_path, root / "x/app") as copies:
        copy = copies()
    assert_absent(copy, [SECRET, "sibling", ".env", "First"])
    assert git(copy, "log", "--format=%s", "a") == "Again\nInside\n"
    assert without_ids(git(copy, "describe")) == without_ids(git(root, "describe"))
    assert git(copy, "show", f"{real}:a") == "1\n"
    git(copy, "fsck", "--strict")


@pytest.mark.parametrize("seed", range(2))
def test_updating_step_by_step_gives_what_a_fresh_build_gives(tmp_path, root, monkeypatch, seed):
    monkeypatch.setattr(history, "MAX_SEGMENTS", 3)
    choose = random.Random(seed)
    git(root, "init", "-b", "main", f"--object-format={('sha1', 'sha256')[seed]}")
    commit(root, {"a": ""})
    with Copies(tmp_path, root) as copies:
        for step in range(16):
            action = choose.choice(["commit"] * 4 + ["amend", "branch", "rules", "merge"])
            if action == "branch":
                git(root, "switch", "-fC", choose.choice("xy"), choose.choice(["main", "HEAD"]))
            elif action == "rules":
                write(root, {".c2cignore": choose.choice(["", "d\n", "b\n"])})
            elif action == "merge":
                git(root, "merge", "-s", "ours", "--no-ff", "main")
            elif action == "amend":
                git(root, "commit", "--amend", "--allow-empty", "-m", str(step))
            else:
                name = choose.choice(["a", "d/b", "d/e/c", ".env", "d/k.pem"])
                commit(root, {name: f"content {choose.randrange(8)}"})
            copies.update()
        git(copy := copies(), "fsck", "--strict")
    with Copies(tmp_path / "fresh", root) as copies:
        fresh = copies()
    for question in (("show-ref",), ("cat-file", "--batch-all-objects", "--batch-check")):
        assert git(copy, *question) == git(fresh, *question)
