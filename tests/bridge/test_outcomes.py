"""What the admin API and the CLI say about outcomes. The page only shows these words."""

import socket
import sqlite3
import stat
import threading
import webbrowser
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from hitch.audit.labels import find_subject, label_record
from hitch.common.errors import HitchError
from hitch.gate.approvals import store
from hitch.gate.approvals.proposals import escape_invisible
from hitch.policy.schema import Decision
from hitch.sandbox import launcher_client
from hitch_cli.admin.approvals import format_details, format_summary
from hitch_cli.admin.audit_log import format_record
from hitch_cli.admin.jobs import run_and_follow
from hitch_cli.agents.browser.sign_in import open_on_desktop
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.instance import Instance
from support.approving import ClientAndOwner, create
from support.console import changing, serving_console
from support.local import with_toolsets
from support.trees import write

TASKS = ".vscode/tasks.json"


@pytest.fixture
def decisions():
    return {}


@pytest.fixture
def bridge(tmp_path, root, decisions):
    write(root, {"old.txt": "old\n", ".env": "KEY=1\n", "Über/Cart.py": "x\n"})
    with serving_console(tmp_path, root, with_toolsets("todo", "memory", tools=decisions)) as found:
        yield found


def labels(bridge, **filters):
    return [each["text"] for each in bridge.owner.get("audit", labels=True, **filters)["labels"]]


def test_what_partly_failed_is_labelled_and_found_by_the_filters(bridge):
    bridge.tools("read_files", paths=["old.txt", ".env"])
    bridge.tools("read_files", paths=["old.txt", "absent"])
    bridge.run("denied", changing({"a/.env": b"x"}))
    bridge.run("protected", changing({TASKS: b"x"}))
    bridge.run("dry", changing({"new": b"x"}), keep_changes=False)
    job_id = bridge.run("three", changing({}, 3))["jobId"]
    bridge.tools("read_job", job_id=job_id)
    jobs = ["Writes withheld", "Writes withheld", "Done", "Exit 3"]
    assert labels(bridge, kind="job") == jobs
    assert labels(bridge, kind="call") == ["Partly refused", "Partly failed", *jobs, "Allowed"]
    assert labels(bridge, kind="call", decision="refused") == ["Partly refused", "Writes withheld"]
    assert labels(bridge, kind="call", decision="failed") == ["Partly failed", "Exit 3"]
    assert labels(bridge, kind="job", decision="asked") == ["Writes withheld"]
    line = format_record(bridge.owner.get("audit", decision="refused")["records"][0])
    assert "partly refused" in line
    assert line.endswith("Not read: .env (ACCESS_DENIED_SENSITIVE_FILE)")


@pytest.mark.parametrize("odd", [None, 1, "x", [1, {}], {"map": 1}, [{"path": {"tag": "b"}}]])
def test_no_record_is_too_odd_to_label(odd):
    details = dict.fromkeys(["edits", "unread", "withheld", "exitCode", "limit", "arguments"], odd)
    for status in (odd, "exited"):
        record = {"kind": "call", "decision": "allowed", "details": details | {"status": status}}
        assert label_record(record).text
    assert label_record({"decision": odd, "details": odd}).text == "Unreadable"
    assert find_subject(details) == ("x" if odd == "x" else "")


def test_the_log_is_searched_by_parts_of_words_in_any_case(bridge):
    for path in ("old.txt", "Über/Cart.py"):
        bridge.tools("read_file", path=path)
    for words, count in {
        "über/cart": 1,
        "üb": 1,
        "CART read_": 1,
        "READ": 2,
        "path": 0,
        "% _": 0,
    }.items():
        assert len(labels(bridge, kind="call", search=words)) == count, words


def test_a_jobs_label_follows_the_request_for_its_writes(bridge):
    result = bridge.run("setup", changing({TASKS: b"x"}))
    job = f"jobs/{result['jobId']}"
    label = bridge.owner.get(job)["label"]
    assert (label["text"], label["tone"]) == ("Writes withheld", "wait")
    assert [(p["path"], p["reason"]) for p in label["paths"]] == [(TASKS, "protected, waiting")]
    bridge.approve(result["withheld"][0]["approvalId"])
    assert bridge.owner.get(job)["label"]["text"] == "Done"


def test_a_rejection_says_what_did_land_and_the_latest_keep_their_diff(bridge, monkeypatch):
    result = bridge.run("setup", changing({"old.txt": None, TASKS: b"x\n"}))
    path = f"approvals/{result['withheld'][0]['approvalId']}"
    bridge.owner.post(f"{path}/reject", reason=None)
    shown = bridge.owner.get(path)
    lines = list(format_details(shown, shown["lines"]))
    assert "its other changes were written" in lines[-2]
    assert (lines[-1], "| +x" in lines) == (f"{result['changeId']}: delete old.txt", True)
    approvals = bridge.services.approvals
    assert approvals.proposal(approvals.find(shown["approvalId"])).contents == {}
    monkeypatch.setattr(store, "KEPT_SHOWN", 0)
    assert bridge.owner.get(path)["lines"] == []


@pytest.mark.parametrize("decisions", [dict.fromkeys(["apply_patch", "run_command"], Decision.ASK)])
def test_an_approved_call_is_labelled_by_how_it_ended(bridge):
    def approve_and_repeat(tool, **arguments):
        approval_id = bridge.tools.error(tool, **arguments)["approvalId"]
        bridge.approve(approval_id)
        bridge.tools.outcome(tool, **arguments)
        return bridge.owner.get(f"approvals/{approval_id}")

    edit = {"path": "old.txt", "action": "update", "oldText": "absent", "newText": "new"}
    failed = approve_and_repeat("apply_patch", edits=[edit])
    assert "  failed  " in format_summary(failed)
    assert "the call failed" in failed["label"]["sentence"]
    assert "old.txt" in failed["label"]["sentence"]
    done = approve_and_repeat("apply_patch", edits=[edit | {"oldText": "old"}])
    assert (done["label"]["text"], done["written"][0]["totalChanges"]) == ("Done", 1)
    bridge.backend.programs["three"] = changing({}, 3)
    assert approve_and_repeat("run_command", command=["three"])["label"]["text"] == "Exit 3"


def test_a_request_of_the_last_format_opens(tmp_path, root):
    name = ClientAndOwner(tmp_path / "state", root).held(create(TASKS))
    with closing(sqlite3.connect(tmp_path / "state/approvals.db")) as database:
        database.executescript(
            "ALTER TABLE approvals DROP COLUMN outcome; PRAGMA user_version = 3;"
            " DELETE FROM parts WHERE name = 'files'"
        )
    parties = ClientAndOwner(tmp_path / "state", root)
    assert (parties.shown(name)["lines"][-1], parties.shown(name)["files"]) == ("+x", [])
    assert parties.approve(name)["label"]["text"] == "Done"


def test_the_owners_polls_are_not_recorded_but_a_clients_are(bridge):
    turns = iter([None] * 100)
    bridge.backend.programs["sleep"] = lambda process: next(turns, 0)
    arguments = {"command": ["sleep"], "workspace": bridge.tools.workspace.id}
    assert run_and_follow(bridge.owner, arguments)["exitCode"] == 0
    assert labels(bridge, client="owner") == ["Started", "Done"]
    bridge.tools("read_job", job_id=bridge.run("true", changing({}))["jobId"])
    assert labels(bridge, tool="read_job") == ["Allowed"]


def test_the_console_gets_no_hint_that_is_for_the_model(bridge):
    hints = []
    for client in (bridge.owner, bridge.open_session()):
        for path in ("memory/memory?id=absent", "jobs/absent"):
            with pytest.raises(HitchError) as caught:
                client.get(path)
            hints.append(caught.value.hint)
    assert "memory_search" in hints[0]
    assert hints[2:] == ["", "Only the latest are kept."]


def test_a_request_that_races_with_lock_is_refused_but_not_recorded(bridge):
    session = bridge.open_session()
    bridge.ask_for_session("DELETE", session.token)
    for client, recorded in ((session, []), (AdminClient(session.port, "guess"), ["Refused"])):
        with pytest.raises(HitchError):
            client.get("pulse")
        assert labels(bridge, decision="refused") == recorded


def test_a_launcher_that_is_gone_or_hangs_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launcher_client, "SOCKET", "socket")
    assert not launcher_client.is_launcher_answering()
    with socket.create_server("socket", family=socket.AF_UNIX) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        assert launcher_client.is_launcher_answering()
        monkeypatch.setattr(launcher_client, "PING_SECONDS", 0.05)
        assert not launcher_client.is_launcher_answering()


def test_the_browser_is_given_a_private_file_and_not_the_ticket(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setenv("BROWSER", "unused")
    monkeypatch.setattr(webbrowser, "open", opened.append)
    open_on_desktop(Instance(tmp_path), "http://127.0.0.1:1/console/#ticket=once")
    assert "once" not in opened[0]
    file = Path(url2pathname(urlsplit(opened[0]).path))
    assert (stat.S_IMODE(file.stat().st_mode), "#ticket=once" in file.read_text()) == (0o600, True)


def test_only_the_joiners_that_a_script_needs_stay_unescaped():
    legible = "👩🏽\u200d💻 ❤\ufe0f 1\ufe0f\u20e3 می\u200cشود"
    assert escape_invisible(legible) == legible
    assert escape_invisible("a\u200db\ufe0f ❤\ufe0f\ufe0f") == "a⟨U+200D⟩b⟨U+FE0F⟩ ❤\ufe0f⟨U+FE0F⟩"
