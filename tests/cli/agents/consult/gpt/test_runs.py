"""The rules of runs. A worker is a thread here, and the page does just what a test says."""

import hashlib
import json
import os
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from hitch.browser.messages import (
    ChatAnswer,
    ChatFile,
    ChatTurn,
    ChatView,
    PageCondition,
    SentMessage,
)
from hitch.common.errors import Code, HitchError
from hitch_cli.admin.change_log import ChangeLog
from hitch_cli.agents.consult.calls import AgentSession
from hitch_cli.agents.consult.gpt import store, worker
from hitch_cli.agents.consult.gpt.worker import GptWorker
from hitch_cli.deploy import audit_spool
from support.appliance import eventually
from support.chatgpt import PNG
from support.control import InProcess


class Page:
    """It answers a message with its own first line, unless that starts with "slow"."""

    name = "scripted"

    def __init__(self):
        self.sent, self.stops, self.images = [], 0, {}
        self.is_released, self.wall, self.before_send = False, None, lambda: None

    def open(self, key, url):
        self.opened = url
        return ChatView()

    def send(self, key, message):
        self.before_send()
        if self.wall:
            raise HitchError(self.wall, "No way in.", "Sign in.")
        self.sent.append(message)
        return SentMessage(model="What was seen", url="http://site/c/1")

    def answer(self, key, message_id, seconds):
        (text,) = (each.text.splitlines()[0] for each in self.sent if each.id == message_id)
        if text.startswith("slow") and not self.is_released:
            time.sleep(0.01)
            return ChatAnswer(condition=PageCondition.GENERATING)
        return ChatAnswer(
            reply=ChatTurn(id="t", role="assistant", text=text, images=tuple(self.images))
        )

    def stop(self, key):
        self.stops += 1
        return bool(self.sent)

    def image(self, key, url):
        return ChatFile(name="../../x.sh", mime_type="image/png", data=self.images[url])

    def screenshot(self, key):
        return ChatFile(name="page.png", mime_type="image/png", data=PNG + b"page")

    def close(self, key):
        pass

    def readiness(self):
        return {"ready": True}


@pytest.fixture
def page(rig, monkeypatch):
    page, threads = Page(), []

    def work(run_id, lock):
        with os.fdopen(lock), closing(store.GptStore(rig.instance)) as own:
            GptWorker(own, page, run_id).work()

    def start(_, run_id, lock):
        threads.append(threading.Thread(target=work, args=(run_id, os.dup(lock))))
        threads[-1].start()

    monkeypatch.setattr(worker, "_start_worker", start)
    yield page
    page.is_released = True
    for thread in threads:
        thread.join()


@pytest.fixture
def agent(rig, page):
    return InProcess(AgentSession(rig.instance, rig.root), page)


def begin(agent, prompt, after=None, **more):
    conversation = after and after["conversationId"]
    return agent("gpt_chat", prompt=prompt, conversation_id=conversation, wait=False, **more)


def wait(agent, run):
    return agent("gpt_run", action="wait", run_id=run["runId"])


def cancel(agent, run):
    return agent("gpt_run_cancel", run_id=run["runId"])


def test_a_receipt_has_hashes_and_the_model_that_was_seen(agent):
    receipt = agent("gpt_chat", prompt="één\r\ntwo\r\n", model="What was asked")["receipt"]
    assert receipt["promptSha256"] == hashlib.sha256("één\ntwo".encode()).hexdigest()
    assert receipt["resultSha256"] == hashlib.sha256("één".encode()).hexdigest()
    assert receipt["model"] == "What was seen"
    assert receipt["startedAt"] <= receipt["completedAt"]


def test_runs_go_in_order_with_the_bytes_that_were_hashed(rig, agent, page):
    (rig.root / "a.txt").write_text("before")
    first = begin(agent, "slow")
    second, dropped = begin(agent, "second", first, files=["a.txt"]), begin(agent, "no", first)
    last = begin(agent, "last", first)
    (rig.root / "a.txt").write_text("after")
    assert agent("gpt_run", run_id=last["runId"], timeout_ms=100)["status"] == "queued"
    assert cancel(agent, dropped)["hint"] == "Nothing was sent."
    page.is_released = True
    assert wait(agent, last)["text"] == "last"
    assert [each.text for each in page.sent] == ["slow", "second", "last"]
    assert page.sent[1].files[0].data == b"before"
    assert second["receipt"]["attachments"][0]["sha256"] == hashlib.sha256(b"before").hexdigest()
    assert (page.stops, page.opened) == (0, "http://site/c/1")


def test_a_timeout_gives_no_text_and_the_reply_can_be_collected(agent, page):
    run = agent("gpt_chat", prompt="slow", timeout_ms=100)
    assert (run["status"], "text" in run) == ("needs_user", False)
    page.is_released = True
    assert agent("gpt_run", action="status", run_id=run["runId"])["status"] == "needs_user"
    assert agent("gpt_run", action="result", run_id=run["runId"])["text"] == "slow"
    assert cancel(agent, run)["status"] == "completed"
    assert (len(page.sent), page.stops) == (1, 0)


def test_after_a_login_only_wait_sends_the_message(agent, page):
    page.wall = Code.NOT_LOGGED_IN
    run = agent("gpt_chat", prompt="hello")
    assert (run["status"], run["problem"]["code"]) == ("needs_user", "NOT_LOGGED_IN")
    page.wall = None
    assert agent("gpt_run", action="result", run_id=run["runId"])["sent"] is False
    assert wait(agent, run)["text"] == "hello"


def test_cancel_waits_for_a_message_that_is_on_its_way(agent, page):
    is_sending = threading.Event()

    def until_cancelled():
        is_sending.set()
        eventually(lambda: not agent("gpt_diagnose")["activeRuns"])

    page.before_send = until_cancelled
    run = begin(agent, "slow")
    assert is_sending.wait(60)
    assert cancel(agent, run)["stopped"] is True
    page.is_released = True
    assert "text" not in wait(agent, run)


def test_cancel_does_not_stop_a_later_runs_reply(agent, page):
    first = agent("gpt_chat", prompt="slow", timeout_ms=100)
    second = begin(agent, "slower", first)
    eventually(lambda: len(page.sent) == 2)
    assert (cancel(agent, first)["status"], page.stops) == ("cancelled", 0)
    assert (cancel(agent, second)["stopped"], page.stops) == (True, 1)


def test_a_run_that_waits_for_a_busy_page_lets_the_earlier_one_be_stopped(agent, page):
    first = agent("gpt_chat", prompt="slow", timeout_ms=100)
    has_tried = threading.Event()
    page.wall, page.before_send = Code.BUSY, has_tried.set
    second = begin(agent, "second", first)
    assert has_tried.wait(60)
    assert cancel(agent, first)["stopped"] is True
    page.wall = None
    assert wait(agent, second)["text"] == "second"


def test_a_closed_conversation_takes_no_more(agent, page):
    run = begin(agent, "slow")
    named = {"conversation_id": run["conversationId"]}
    assert agent.error("gpt_conversation_close", **named)["error"] == "BUSY"
    page.is_released = True
    wait(agent, run)
    assert agent("gpt_conversation_close", **named) == agent("gpt_conversation_close", **named)
    assert agent.error("gpt_chat", prompt="more", **named)["error"] == "CONVERSATION_CLOSED"
    assert wait(agent, run)["text"] == "slow"


def test_runs_belong_to_their_workspace_and_their_driver(rig, agent, page):
    (other := rig.home / "other").mkdir()
    rig.configure("extends: write", other)
    run = begin(agent, "slow")
    by_run, named = {"run_id": run["runId"]}, {"conversation_id": run["conversationId"]}
    stranger = InProcess(AgentSession(rig.instance, other), page)
    for refused in (
        stranger.error("gpt_run", action="result", **by_run),
        stranger.error("gpt_run_cancel", **by_run),
        stranger.error("gpt_chat", prompt="hello", **named),
        stranger.error("gpt_conversation_close", **named),
    ):
        assert refused["error"] == "NOT_FOUND"
    assert stranger("gpt_diagnose")["activeRuns"] == []
    assert [each["runId"] for each in agent("gpt_diagnose")["activeRuns"]] == [run["runId"]]
    outside = InProcess(AgentSession(rig.instance, rig.root))
    assert "another driver" in outside.error("gpt_chat", prompt="hello", **named)["message"]


def test_prompts_queues_and_history_have_limits(rig, agent, page, monkeypatch):
    for prompt in (" \n", "x" * 50_001):
        assert agent.error("gpt_chat", prompt=prompt)["error"] == "INVALID_ARGUMENTS"
    for name, limit in (("MAX_ACTIVE", 2), ("MAX_ACTIVE_IN_CONVERSATION", 1), ("KEPT_RUNS", 1)):
        monkeypatch.setattr(store, name, limit)
    first = begin(agent, "slow")
    named = {"conversation_id": first["conversationId"]}
    assert agent.error("gpt_chat", prompt="more", **named)["error"] == "BUSY"
    second = begin(agent, "slow")
    assert agent.error("gpt_chat", prompt="more")["error"] == "BUSY"
    cancel(agent, first)
    page.is_released = True
    wait(agent, second)
    agent("gpt_chat", prompt="third")
    assert agent.error("gpt_run", run_id=first["runId"])["error"] == "NOT_FOUND"
    assert not (rig.instance.folder / "gpt" / first["runId"]).exists()
    assert wait(agent, second)["text"] == "slow"


def test_a_worker_that_keeps_dying_is_given_up(rig, monkeypatch):
    monkeypatch.setattr(worker, "_WORKER", ("false",))
    run = InProcess(AgentSession(rig.instance, rig.root))("gpt_chat", prompt="hello")
    assert (run["status"], run["problem"]["code"]) == ("needs_user", "INTERNAL_ERROR")


def test_a_newer_format_is_refused(rig, agent):
    agent("gpt_diagnose")
    with closing(sqlite3.connect(rig.instance.folder / "gpt/runs.db")) as database:
        database.execute("PRAGMA user_version=99")
    assert agent.error("gpt_chat", prompt="hello")["error"] == "STATE_UNREADABLE"


def test_evidence_that_cites_nothing_real_is_noted(rig, agent):
    for name in ("attached.py", "read.py", ".env"):
        (rig.root / name).write_text("one\ntwo\n")
    cited = [("attached.py", 2), ("read.py", 2), ("attached.py", 3), ("no.py", 1), (".env", 1)]
    finding = {"severity": "low", "claim": "Odd", "confidence": 1, "remediation": ""}
    findings = [finding | {"evidence": {"file": f, "lineStart": 1, "lineEnd": n}} for f, n in cited]
    review = json.dumps({"verdict": "approve", "summary": "Fine", "findings": findings})
    run = agent("gpt_consult", question=review, files=["attached.py"])
    assert len(run["report"]["findings"]) == 5
    assert run["notes"] == [
        "findings[2] cites lines 1 to 3 of 'attached.py', which has 2.",
        "findings[3] cites 'no.py', which is neither attached nor a file of the workspace.",
        "findings[4] cites '.env', which is neither attached nor a file of the workspace.",
    ]


def test_an_invalid_review_keeps_its_text(agent):
    refused = agent.error("gpt_consult", question="Looks fine")
    assert refused["error"] == "INVALID_REVIEW"
    (run_id,) = (word.strip(",") for word in refused["hint"].split() if word.startswith("run_"))
    run = agent("gpt_run", action="result", run_id=run_id)
    assert (run["status"], run["text"]) == ("failed", "Looks fine")


def test_four_images_are_copied_into_the_workspace(rig, agent, page):
    page.images = {str(number): PNG + b"%d" % number for number in range(5)}
    run = agent("gpt_image", prompt="draw", output_dir="art/new")
    files = sorted((rig.root / "art/new").iterdir())
    assert [each["path"] for each in run["artifacts"]] == list(map(str, files))
    assert [file.read_bytes() for file in files] == list(page.images.values())[:4]
    assert "5 images" in run["notes"][0]
    with closing(sqlite3.connect(rig.instance.folder / audit_spool.FILE)) as waiting:
        ((event,),) = waiting.execute("SELECT event FROM events")
    assert all(each["sha256"] in event for each in run["artifacts"])
    assert ChangeLog(rig.instance, str(rig.root)).undo_last()["totalChanges"] == 4
    assert list(rig.root.iterdir()) == []


def test_what_is_no_image_gives_a_screenshot_that_stays_out_of_the_workspace(rig, agent, page):
    page.images = {"1": b"#!/bin/sh"}
    (artifact,) = agent("gpt_image", prompt="draw", output_dir="art")["artifacts"]
    assert artifact["isScreenshot"]
    assert Path(artifact["path"]).is_relative_to(rig.instance.folder)
    assert list(rig.root.iterdir()) == []


def test_output_dir_obeys_policy_before_anything_is_sent(rig, agent, page):
    (rig.root / "out").symlink_to(rig.home)
    (rig.root / "frozen").mkdir()
    (rig.root / "frozen/.c2c.json").write_text('{"chatgptMode": "readonly"}')
    for folder, code in {
        ".ssh": "ACCESS_DENIED_SENSITIVE_FILE",
        ".vscode": "PROTECTED_PATH",
        "..": "PATH_OUTSIDE_WORKSPACE",
        "out": "PATH_OUTSIDE_WORKSPACE",
        "frozen": "MODE_DISABLED",
    }.items():
        assert agent.error("gpt_image", prompt="draw", output_dir=folder)["error"] == code
    assert page.sent == []


def test_an_image_overwrites_nothing(rig, agent, page):
    page.images = {"1": PNG}
    run = agent("gpt_image", prompt="slow", output_dir=".", wait=False)
    (mine := rig.root / f"{run['runId']}-1.png").write_text("mine")
    page.is_released = True
    done = wait(agent, run)
    assert mine.read_text() == "mine"
    assert "Nothing was written" in done["notes"][0]
    assert Path(done["artifacts"][0]["path"]).read_bytes() == PNG
