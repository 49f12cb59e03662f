"""What reaches a running job, and what becomes of its changes when the owner has made some too."""

import os
import shutil

import pytest

from support.plain_sandbox import wait_until
from support.trees import SECRET, snapshot, write


@pytest.fixture(autouse=True)
def copy(tools, root):
    write(root, {"a": "a\n", "d/b": "b\n", "marker": "0"})
    return tools.folder / "copies/0"


@pytest.fixture
def send(root, copy):
    """Returns a function that waits until the owner's edits so far have been sent in."""

    def send():
        for _ in range(2):  # The first may have gone in ahead of the other files.
            text = str(int((root / "marker").read_text()) + 1)
            write(root, {"marker": text})
            wait_until(lambda text=text: (copy / "marker").read_text() == text)

    return send


def start(tools, before=":", after=":"):
    return tools.start_job(f"{before}; echo started; read go; {after}")


def reasons(result):
    return {each["path"]: each["reason"] for each in result["withheld"]}


@pytest.mark.usefixtures("either_way")
def test_edits_reach_a_job_and_are_not_taken_for_its_changes(tools, root, copy, send):
    job_id = start(tools)
    shutil.rmtree(root / "d")
    (root / "a").unlink()
    write(root, {"d": "file", "a/new": "new", "a/.env": SECRET})
    send()
    assert snapshot(copy) == {p: each for p, each in snapshot(root).items() if p != "a/.env"}
    result = tools.finish_job(job_id)
    assert (result["changes"], result["withheld"]) == ([], [])


def test_a_jobs_own_changes_are_left_alone(tools, root, copy, send):
    job_id = start(tools, "echo job > a; echo job > d/new")
    shutil.rmtree(write(root, {"a": "owner"}) / "d")
    send()
    assert ((copy / "a").read_text(), os.listdir(copy / "d")) == ("job\n", ["new"])
    assert reasons(tools.finish_job(job_id)) == {"a": "conflict"}
    assert ((root / "a").read_text(), os.listdir(root / "d")) == ("owner", ["new"])


def test_nothing_is_sent_through_a_jobs_symlink(tools, root, tmp_path, send):
    outside = write(tmp_path / "outside", {"b": "outside"})
    before = snapshot(outside)
    start(tools, f"rm -r a d; ln -s {outside} d; ln -s {outside}/b a")
    write(root, {"a": "owner", "d/b": "owner", "d/new": "owner"})
    send()
    assert snapshot(outside) == before


@pytest.mark.parametrize("script", ["echo job > a", "rm a", "rm a; mkdir a", "chmod +x a"])
def test_an_edit_that_was_sent_in_still_conflicts(tools, root, send, script):
    """The job may have read the file before the edit."""
    job_id = start(tools, after=script)
    before = snapshot(write(root, {"a": "owner"}))["a"]
    send()
    assert reasons(tools.finish_job(job_id)) == {"a": "conflict"}
    assert snapshot(root)["a"] == before


@pytest.mark.parametrize(
    ("owners", "withheld", "kept"),
    [("a\n", {}, "job\n"), ("job\n", {}, "job\n"), ("x\n", {"a": "conflict"}, "x\n")],
    ids=["saved unchanged", "the same edit", "same size and time"],
)
def test_content_decides_a_conflict(tools, root, owners, withheld, kept):
    job_id, before = start(tools, "echo job > a"), (root / "a").stat().st_mtime_ns
    write(root, {"a": owners})
    if withheld:
        os.utime(root / "a", ns=(before, before))
    assert reasons(tools.finish_job(job_id)) == withheld
    assert (root / "a").read_text() == kept


def test_a_conflict_withholds_only_its_own_file(tools, root):
    job_id = start(tools, "for file in a d/b marker new; do echo job > $file; done")
    write(root, {"marker": "owner"})
    (root / "a").chmod(0o755)
    (root / "d/b").unlink()
    assert reasons(tools.finish_job(job_id)) == dict.fromkeys(["a", "d/b", "marker"], "conflict")
    assert ((root / "a").read_text(), (root / "new").read_text()) == ("a\n", "job\n")


def test_a_new_file_conflicts_with_one_that_cannot_be_read(tools, root, monkeypatch):
    def refuse(root, parts, aliases):
        raise PermissionError

    job_id = start(tools, "echo job > new")
    write(root, {"new": "owner"})
    monkeypatch.setattr("hitch.sandbox.classification.read_state", refuse)
    assert reasons(tools.finish_job(job_id)) == {"new": "conflict"}


@pytest.mark.usefixtures("either_way")
def test_a_job_is_stopped_when_a_file_that_it_holds_is_hidden(tools, root):
    write(root, {"d/notes": SECRET})
    job_id = tools.start_job("cp d/notes copied; cat d/notes; read go")
    write(root, {"d/.c2cignore": "notes"})
    wait_until(lambda: not tools.services.jobs.running())
    result = tools.finish_job(job_id)
    assert "now hides" in result["hint"]
    assert SECRET not in str(result)
    assert not (root / "copied").exists()
    assert tools.sh(f"grep -r {SECRET} .")["stdout"] == ""


def test_a_job_goes_on_when_a_rule_hides_nothing_that_it_holds(tools, root, send):
    job_id = start(tools, after="ls d")
    write(root, {".c2cignore": "notes", "d/notes": SECRET})
    send()
    assert tools.finish_job(job_id)["stdout"].endswith("started\nb\n")
