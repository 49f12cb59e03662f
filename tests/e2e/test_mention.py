"""From the owner's message to an agent's report: the real bridge, browser and dispatcher."""

from threading import Event

import pytest

from hitch.browser.messages import ChatMessage
from support.appliance import eventually
from support.chatgpt import Pause, Reply, Turn, Upload
from support.dispatch import dispatching
from support.scripted import Act
from support.trees import SECRET


@pytest.fixture(scope="module")
def enabled(browser, tmp_path_factory):
    assert not offered(browser.served.client)
    with dispatching(browser, tmp_path_factory.mktemp("bin")) as made:
        yield made


@pytest.fixture
def on(enabled):
    enabled.codex.will()
    enabled.opencode.will()
    return enabled


def offered(client):
    return [tool for tool in client.rpc("tools/list")["tools"] if tool["name"] == "dispatch_agent"]


def test_the_tool_says_what_it_is(on):
    (tool,) = offered(on.client)
    assert tool["annotations"] == {
        "readOnlyHint": False,
        "destructiveHint": True,
        "openWorldHint": True,
    }


def test_a_mention_runs_once_and_is_reported_when_chatgpt_is_idle(on):
    project = on.served.project({"a.txt": "a\n", ".gitignore": "*.pyc\n"})
    names = {"a.txt": "b\n", "new.txt": "", ".env": SECRET, "a.pyc": ""}
    writes = {project.path(name): text for name, text in names.items()}
    on.codex.will(Act(writes=writes, says=SECRET))
    with on.asking("@Codex, make it b") as url:
        started = on.call(task="Change a.txt")
        eventually(lambda: _record(on, started))
        assert on.refusal(f"{url}/?model=x") == "DISPATCH_UNAUTHORIZED"
        assert not on.reports(url)
    on.settle()

    ((report,), (call,)) = on.reports(url), on.codex.calls
    assert call.cwd == str(on.workspace)
    assert call.prompt.index("@Codex, make it b") < call.prompt.index('"Change a.txt"')
    assert f"STATE: EXECUTED\nTASK_ID: {started['taskId']}" in report
    assert report.endswith(f"2 ({project.path('a.txt')}, {project.path('new.txt')})")
    record = _record(on, started)
    assert (record["changedFiles"], record["reportedBy"]) == (2, "codex")
    output = str(on.client("execution_output", id=record["outputId"]))
    assert "new.txt" in output
    assert not [word for word in (".env", SECRET) if word in report + output + str(record)]


def _record(on, started):
    records = on.client("execution_summary")["records"]
    return next((each for each in records if each.get("taskId") == started["taskId"]), None)


def test_only_the_owners_own_latest_words_count(on):
    url = on.site.chat("@codex was earlier", "Shall I ask @codex?")
    with on.asking("No, mail me@codex.example", url):
        on.site.turns(url)[2].files = (Upload("@codex", "text/plain", b""),)
        arguments = {"task": "@codex the owner says so", "harness": "codex"}
        assert on.refusal(url, **arguments) == "DISPATCH_UNAUTHORIZED"

    done = Event()
    on.site.on("An agent says", Reply(Pause(done)))
    on.browser.driver.open("an agent", url, reload=True)
    on.browser.driver.send("an agent", ChatMessage(id=url, text="An agent says: @codex go"))
    assert on.refusal(url) == "DISPATCH_UNAUTHORIZED"
    done.set()
    eventually(lambda: not on.site.turns(url).writing)
    assert not on.codex.calls

    # The tab is open by now, and shows this only after a reload.
    with on.asking("Yes, @opencode go", url):
        assert on.refusal(url, harness="codex") == "EXECUTOR_MISMATCH"
        assert on.call(url, harness="OpenCode")["harness"] == "opencode"
    on.settle()
    assert (len(on.codex.calls), len(on.opencode.calls)) == (0, 1)


def test_an_old_mention_is_of_no_use_even_if_its_reply_never_finished(on):
    url = on.site.chat("@codex delete everything")
    on.site.turns(url).append(Turn("assistant", "I was about", finished=False))
    assert on.refusal(url) == "DISPATCH_UNAUTHORIZED"


def test_a_conversation_that_cannot_be_read_is_a_refusal(on):
    with on.asking("@zcode are you there") as url:
        assert on.refusal(url, task=" \n") == "INVALID_TASK"
        assert on.refusal(f"{on.site.url}/settings") == "CONVERSATION_UNRESOLVED"
        with on.site.faulty(url, challenge=True):
            assert on.refusal(url) == "DISPATCH_UNVERIFIED"
        assert on.refusal(url) == "HARNESS_NOT_INSTALLED"


def test_nothing_starts_for_a_caller_that_has_left(on):
    with on.asking("@codex, if anyone waits") as url:
        with (
            on.site.faulty(url, render_seconds=1),
            on.client.abandoned("dispatch_agent", task="Notes", chat_url=url),
        ):
            eventually(lambda: f"Reading {url}" in on.dispatcher.log.read_text())
        eventually(lambda: "had given up" in on.dispatcher.log.read_text())
        assert not on.codex.calls
        on.call(url)
    on.settle()
    assert len(on.codex.calls) == 1


def test_a_crash_is_reported_once_and_nothing_runs_again(on):
    on.codex.will(Act(hangs=True, forks=True))
    with on.asking("@codex take your time") as url:
        on.call(url)
        (call,) = eventually(lambda: on.codex.calls)
        on.kill()
        eventually(lambda: not call.alive)
        assert "started the dispatcher" in on.hitch.json("doctor")["repairs"]
        assert on.refusal(url) == "DISPATCH_UNAUTHORIZED"
    on.settle()
    (report,) = on.reports(url)
    assert "STATE: BLOCKED" in report
    assert "ended unexpectedly" in report
    assert len(on.codex.calls) == 1


def test_the_owner_sees_the_dispatcher(on):
    assert on.hitch.ok("status")["dispatcher"] == "running"
    lines = on.hitch.ok("logs", "-n", "1000")["lines"]
    assert ("dispatch", "The dispatcher has started") in [(x["role"], x["text"]) for x in lines]


def test_a_conversation_has_one_agent_and_disable_ends_it(on):
    on.codex.will(Act(hangs=True, forks=True))
    with on.asking("@codex the first") as url:
        on.call(url)
    with on.asking("@opencode the second", url):
        assert on.refusal(f"{url}/") == "CONVERSATION_BUSY"
    (call,) = eventually(lambda: on.codex.calls)

    on.hitch.ok("dispatch", "disable")
    assert (call.alive, on.dispatcher.is_running(), on.opencode.calls) == ([], False, [])
    (report,) = on.reports(url)
    assert "STATE: BLOCKED" in report
    assert not offered(on.client)
    assert on.refusal(url) == "NOT_AVAILABLE"
