"""What reaches a job while it runs, and what never does."""

import json
from functools import partial

import pytest

from support.appliance import eventually
from support.trees import SECRET

# Prints the file each time that inotify reports a finished write or a rename onto it.
WATCHER = """
import ctypes, os
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b"src", 0x8 | 0x80)
print("ready")
while True:
    if b"app.txt" in os.read(events, 65536):
        print(open("src/app.txt").read())
"""
# Reads every file over and over, and ends once it has seen one named `last`.
READER = """
echo ready; until [ -e last -a -e moved/plain -a ! -e conf ]; do grep -rs dummy .; done
grep -rs dummy .; find . -name .git -prune -o -type f -print | sort
"""


def printed(project, job_id, text, times=1):
    read = partial(project.client, "read_job", job_id=job_id, wait_ms=0)
    eventually(lambda: read()["stdout"].count(text) >= times)


def closed(project, job_id):
    return project.client.finished(project.client("control_job", job_id=job_id, action="close"))


def patch(project, name, old, new):
    edit = {"path": project.path(name), "action": "update", "oldText": old, "newText": new}
    project.client("apply_patch", edits=[edit])


def test_a_patch_an_edit_and_another_commands_change_arrive_with_a_file_event(served):
    project = served.project({"src/app.txt": "first", "watch.py": WATCHER})
    job_id = project.started("python3 watch.py & read; kill $!")
    patch(project, "src/app.txt", "first", "patched")
    printed(project, job_id, "patched\n")
    project.on_host("printf edited >src/app.txt")
    printed(project, job_id, "edited\n")
    project.out("printf commanded >src/app.txt")
    printed(project, job_id, "commanded\n")
    result = closed(project, job_id)
    assert (result["changes"], result["withheld"]) == ([], [])


def test_a_real_watcher_restarts_its_program_after_each_patch(served):
    project = served.project({"app.js": "console.log(require('./lib'))", "lib.js": "exports.n = 1"})
    job_id = project.started("node --watch app.js")
    for number in (1, 2):
        printed(project, job_id, "Completed", times=number)
        patch(project, "lib.js", f"= {number}", f"= {number + 1}")
        printed(project, job_id, f"n: {number + 1}")
    project.client("control_job", job_id=job_id, action="stop")


def test_new_renamed_and_removed_files_arrive_and_are_not_taken_for_the_jobs(served):
    project = served.project({"old/a": "a", "gone": "g", "own": "o"})
    wait = "until [ -e new/a -a -e d/e/f -a ! -e gone -a ! -e old ]; do sleep 0.05; done"
    job_id = project.started(f"echo job >own; echo ready; {wait}; cat d/e/f")
    project.on_host("mv old new; rm gone; mkdir -p d/e; echo owner >f; mv f d/e")
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert project.changes(result) == {"own": "update"}
    assert (result["stdout"], result["withheld"]) == ("ready\nowner\n", [])


def test_a_job_that_read_a_file_before_an_edit_arrived_does_not_overwrite_it(served):
    project = served.project()
    wait = "until grep -q owner a.txt; do sleep 0.05; done"
    job_id = project.started(f"old=$(cat a.txt); echo ready; {wait}; echo $old job >a.txt")
    project.on_host("echo owner >a.txt")
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert project.withheld(result) == {"a.txt": "conflict"}
    assert (project / "a.txt").read_text() == "owner\n"


@pytest.mark.parametrize(
    "edit",
    ["echo owner >lib/m.py", "mv lib old; mv other lib"],
    ids=["in place", "by swapping the folder"],
)
def test_what_the_owner_changes_meanwhile_is_not_overwritten(served, edit):
    project = served.project({"lib/m.py": "first\n", "other/m.py": "owner\n", "b": "b"})
    job_id = project.started("echo job | tee lib/m.py b; read")
    project.on_host(edit)
    assert project.withheld(closed(project, job_id)) == {"lib/m.py": "conflict"}
    assert project.on_host("cat lib/m.py b") == "owner\njob\n"


def test_a_save_that_changes_nothing_is_no_conflict(served):
    project = served.project()
    job_id = project.started("echo job | tee a.txt; read")
    project.on_host("cp a.txt new; mv new a.txt")
    assert project.changes(closed(project, job_id)) == {"a.txt": "update"}


def test_a_secret_that_is_made_or_moved_during_a_job_is_never_seen(served):
    project = served.project({"conf/.env": SECRET, "conf/plain": "p"})
    job_id = project.started(READER)
    project.on_host(
        f"echo {SECRET} >.env; mv conf moved; mkdir -p new/deep; echo {SECRET} >new/deep/id_rsa;"
        "ln -s .env link; touch last"
    )
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert (result["stdout"], result["stopped"]) == ("ready\n./last\n./moved/plain\n", False)


@pytest.mark.parametrize("ends_at_once", [False, True], ids=["running on", "ending at once"])
def test_a_new_deny_rule_stops_a_job_that_holds_the_file_and_withholds_all(served, ends_at_once):
    project = served.project({"conf/prod.yml": SECRET})
    job_id = project.started("cat conf/prod.yml | tee copy /dev/stderr; read; cat conf/prod.yml")
    (project / ".c2cignore").write_text("conf/prod.yml\n")
    if ends_at_once:
        project.client.outcome("control_job", job_id=job_id, action="close")
    eventually(lambda: project.client("read_job", job_id=job_id, wait_ms=0)["status"] == "exited")
    result = project.client("read_job", job_id=job_id)
    assert (result["stopped"], result["changes"]) == (True, [])
    assert "policy now hides" in result["hint"]
    replies = [
        result,
        project.client("read_job", job_id=job_id, offset=0),
        project.client("execution_summary", limit=1),
        project.client("execution_output", action="read", id=job_id),
        served.hitch.tool("read_job", job_id=job_id),
    ]
    assert SECRET not in json.dumps(replies)
    assert project.out("ls . conf") == ".:\nconf\n\nconf:\n"


def test_a_rule_that_hides_none_of_a_jobs_files_lets_it_finish(served):
    project = served.project()
    job_id = project.started("echo ready; until [ -e .c2cignore ]; do sleep 0.05; done; echo done")
    project.on_host("echo absent.yml >.c2cignore")
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert (result["exitCode"], result["stdout"]) == (0, "ready\ndone\n")
