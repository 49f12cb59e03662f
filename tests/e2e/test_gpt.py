"""The gpt_* tools on stdio, through the real browser, against the stand-in for ChatGPT."""

import base64
import hashlib
import json
import threading

import pytest

from support.appliance import eventually
from support.chatgpt import PNG, Fail, Image, Pause, RateLimit, Reply
from support.control import Agent
from support.outside import has_worker, kill_worker

SOURCE = "def half(n):\n    return n / 0\n"


@pytest.fixture(scope="module")
def project(browser):
    return browser.served.project({"half.py": SOURCE})


@pytest.fixture(scope="module")
def agent(browser, project):
    with Agent(browser.hitch, project.root) as agent:
        yield agent


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def once_sent(agent, run):
    eventually(lambda: agent("gpt_run", action="status", run_id=run["runId"])["sent"])


def test_a_review_and_a_follow_up_in_its_conversation(browser, agent, project):
    finding = {"severity": "high", "claim": "By zero", "confidence": 1, "remediation": "Use 2"}
    findings = [
        finding | {"evidence": {"file": "half.py", "lineStart": n, "lineEnd": n}} for n in (2, 9)
    ]
    review = {"verdict": "request_changes", "summary": "*No*", "findings": findings}
    browser.site.on("Is half right?", f"Here:\n\n```json\n{json.dumps(review, indent=1)}\n```")
    run = agent("gpt_consult", question="Is half right?", files=["half.py"], model="GPT-5 Pro")

    assert run["report"] == review | {"openQuestions": []}
    assert run["notes"] == ["findings[1] cites lines 9 to 9 of 'half.py', which has 2."]
    asked, answered = browser.site.turns(run["url"])
    assert [(file.name, file.data.decode()) for file in asked.files] == [("half.py", SOURCE)]
    receipt = run["receipt"]
    path = project.path("half.py")
    assert receipt["attachments"] == [{"relativePath": path, "sha256": sha256(SOURCE)}]
    assert (receipt["model"], asked.model) == ("GPT-5 Pro", "GPT-5 Pro")
    assert receipt["promptSha256"] == sha256(asked.text)
    assert receipt["resultSha256"] == sha256(run["text"])
    assert receipt["providerRunId"] == answered.id

    named = {"conversation_id": run["conversationId"]}
    browser.site.on("And why is that?", "Because of **line 2**.")
    later = agent("gpt_chat", prompt="And why is that?", **named)
    assert (later["text"], later["url"]) == ("Because of **line 2**.", run["url"])

    assert agent("gpt_conversation_close", **named)["closedAt"]
    assert agent.error("gpt_chat", prompt="More", **named)["error"] == "CONVERSATION_CLOSED"
    assert len(browser.site.turns(run["url"])) == 4
    assert agent("gpt_diagnose") == {"ready": True, "driver": "container", "activeRuns": []}


def test_a_run_survives_a_timeout_and_its_worker_and_is_sent_once(browser, agent):
    release, state = threading.Event(), browser.hitch.state_dir
    browser.site.on("Take your time", Reply("The first half", Pause(release), " and the second."))
    run = agent("gpt_chat", prompt="Take your time", timeout_ms=500)
    assert (run["status"], run["sent"], "text" in run) == ("needs_user", True, False)

    eventually(lambda: not has_worker(state, run["runId"]))
    waiting = agent.start("gpt_run", action="wait", run_id=run["runId"])
    eventually(
        lambda: agent("gpt_run", action="status", run_id=run["runId"])["status"] == "running"
    )
    agent.cancel(waiting)
    kill_worker(state, run["runId"])
    release.set()
    assert agent("gpt_run", run_id=run["runId"])["text"] == "The first half and the second."
    assert len(browser.site.received("Take your time")) == 1


def test_cancel_stops_the_page_and_the_next_run_goes(browser, agent):
    browser.site.on("Go on for ever", Reply("On and", Pause(), " on."))
    run = agent("gpt_chat", prompt="Go on for ever", wait=False)
    named = {"conversation_id": run["conversationId"]}
    later = agent("gpt_chat", prompt="Something short", wait=False, **named)
    once_sent(agent, run)
    assert browser.site.received("Something short") == []

    cancelled = agent("gpt_run_cancel", run_id=run["runId"])
    assert (cancelled["status"], cancelled["stopped"]) == ("cancelled", True)
    later = agent("gpt_run", run_id=later["runId"])
    assert later["text"] == "You said: Something short"
    assert browser.site.turns(later["url"])[1].stopped
    assert "text" not in agent("gpt_run", action="result", run_id=run["runId"])


def test_images_come_inline_and_into_the_workspace(browser, agent, project):
    second = PNG + b"2"
    browser.site.on("Draw two dots", Reply(Image(), Image(second, blob=True)))
    result = agent.result("gpt_image", prompt="Draw two dots", output_dir="art")
    inline = [base64.b64decode(part["data"]) for part in result["content"][1:]]
    assert inline == [PNG, second]
    assert [file.read_bytes() for file in sorted((project / "art").iterdir())] == inline


def test_a_limit_and_a_broken_reply_are_told_apart(browser, agent):
    browser.site.on("One too many", Reply(RateLimit()))
    browser.site.on("Break off", Reply("Half an", Fail()))
    limited = agent("gpt_chat", prompt="One too many", wait=False)
    assert agent.error("gpt_chat", prompt="Break off")["error"] == "REPLY_FAILED"
    eventually(lambda: not agent("gpt_diagnose")["activeRuns"])
    limited = agent("gpt_run", action="status", run_id=limited["runId"])
    assert (limited["status"], limited["problem"]["code"]) == ("needs_user", "RATE_LIMITED")
