import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hitch.browser.messages import ChatFile, ChatMessage
from hitch.common.errors import HitchError
from hitch_cli.agents.browser import drivers, preferences
from hitch_cli.agents.browser.external.driver import ExternalDriver
from hitch_cli.agents.browser.external.store import ExternalChat
from support.appliance import eventually
from support.control import Agent
from support.outside import SITE, has_worker, kill_worker

HELLO = ChatMessage(id="1", text="hello")


@pytest.fixture
def driver(rig):
    return drivers.choose_driver(rig.instance)


def refusal(call, *arguments):
    with pytest.raises(HitchError) as caught:
        call(*arguments)
    return f"{caught.value.code}: {caught.value.message}"


def reply(driver, message, key="k"):
    driver.send(key, message)
    return driver.answer(key, message.id, 60).reply


def test_a_stored_chat_keeps_its_field_names():
    stored = {"count": 2, "stillness": {"sha256": "a", "repeats": 3, "countedAt": 1.0}}
    chat = ExternalChat.model_validate({"id": "one"} | stored)
    assert (chat.turn_count, chat.stability.repeats) == (2, 3)
    assert chat.model_dump(include={"turn_count", "stability"}) == stored


def test_a_run_outlives_its_agent_and_its_worker(rig):
    (rig.root / "a.txt").write_text("as it was")
    rig.hold()
    with Agent(rig, rig.root) as first:
        run = first("gpt_chat", prompt="hello\nthere", files=["a.txt"], wait=False)["runId"]
        first.kill()
    (rig.root / "a.txt").write_text("changed")
    eventually(lambda: rig.count("snapshot") > 3)
    kill_worker(rig.instance.folder, run)
    rig.hold(False)
    with Agent(rig, rig.root) as second:
        done = second("gpt_run", action="wait", run_id=run)
        assert second("gpt_diagnose") == {
            "ready": True,
            "driver": "outside",
            "program": "folder",
            "activeRuns": [],
        }
    assert done["text"] == "You said: hello\nthere"
    assert (done["receipt"]["provider"], done["receipt"]["model"]) == ("outside", None)
    (turn,) = rig.turns()
    ((copy, content),) = turn["files"].items()
    assert (Path(copy).name, content) == ("a.txt", "as it was")
    assert Path(copy).is_relative_to(rig.instance.folder)
    assert not Path(copy).exists()
    assert stat.S_IMODE((rig.instance.folder / "outside").stat().st_mode) == 0o700
    eventually(lambda: not has_worker(rig.instance.folder, run))


def test_a_still_page_never_gives_the_previous_answer(rig, driver):
    assert reply(driver, HELLO).text == "You said: hello"
    rig.hold()
    driver.send("k", ChatMessage(id="2", text="draw"))
    assert not any(driver.answer("k", "2", 0).reply for _ in range(5))
    assert refusal(driver.send, "k", ChatMessage(id="3", text="more")).startswith("BUSY")
    assert driver.stop("k") is False
    rig.hold(False)
    assert driver.answer("k", "2", 60).reply.images == ("blob:1",)
    assert driver.answer("k", "1", 0).reply.text == "You said: hello"
    assert driver.image("k", "blob:1").data.endswith(b"blob:1")
    assert driver.screenshot("k").mime_type == "image/png"
    assert [turn.role for turn in driver.look("k").turns] == ["assistant"]
    assert rig.count("submit") == 2


@pytest.mark.parametrize(
    "page",
    ["result['text'] += os.urandom(4).hex()", "result['text'] = ' '"],
    ids=["moving", "blank"],
)
def test_a_reply_is_not_finished_while_it_is(rig, driver, page):
    driver.send("k", HELLO)
    rig.after("snapshot", page)
    assert not any(driver.answer("k", "1", 0).reply for _ in range(5))


def test_looking_often_does_not_hurry_a_reply(driver, monkeypatch):
    driver.send("k", HELLO)
    monkeypatch.setenv("HITCH_BROWSER_DRIVER_POLL_MS", "600000")
    assert not any(driver.look("k").turns[0].finished for _ in range(5))


def test_a_message_goes_once_however_many_send_it(rig):
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda _: ExternalDriver(rig.command, rig.instance).send("k", HELLO), range(3))
        )
    assert len(rig.turns()) == 1


def test_a_submit_that_broke_off_is_not_repeated(rig, driver):
    rig.hold()
    rig.after("submit", "sys.exit('lost the tab')")
    assert "lost the tab" in refusal(driver.send, "k", HELLO)
    assert refusal(driver.send, "k", HELLO).startswith("SEND_FAILED")
    rig.hold(False)
    assert reply(driver, HELLO).text == "You said: hello"
    assert rig.count("submit") == 1


def test_a_failed_upload_sends_nothing_and_can_be_tried_again(rig, driver):
    files = tuple(ChatFile(name="a", mime_type="text/plain", data=data) for data in (b"1", b"2"))
    message = ChatMessage(id="1", text="hello", files=files)
    rig.after("upload", "answer = {'version': 1, 'ok': False, 'error': 'too slow'}")
    assert "too slow" in refusal(driver.send, "k", message)
    assert rig.turns() == []
    rig.after("upload", None)
    driver.send("k", message)
    assert list(rig.turns()[0]["files"].values()) == ["1", "2"]


def test_a_closed_tab_comes_back_and_its_old_reply_is_not_new(rig, driver):
    reply(driver, HELLO)
    url = driver.bound("k")
    driver.close("k")
    assert not list(rig.browser.glob("tab-*"))
    # The first looks at the new tab find it empty.
    loading = f"open('actions').read().count('snapshot') <= {rig.count('snapshot') + 2}"
    rig.after("snapshot", f"if {loading}: result.update(count=0, text='')")
    assert driver.open("other", f"{SITE}/g/p/c/{url.rpartition('/')[2]}/").url == url
    assert reply(driver, ChatMessage(id="2", text="again"), "other").text == "You said: again"
    assert (driver.look("k").url, rig.count("create")) == (url, 2)
    assert driver.open("k", fresh=True).url is None


def test_a_tab_that_is_not_the_conversations_gets_no_message(rig, driver):
    reply(driver, HELLO)
    second = ChatMessage(id="2", text="again")
    for action, change, said in (
        ("show", "result['pageId'] = 8", "another page"),
        ("show", "result['name'] = 'mail'", "not this conversation's"),
        ("show", f"result['url'] = '{SITE}9/c/x'", "not on"),
        ("probe", "result['driver'] = 'other'", "belongs to folder"),
        ("probe", "result.update(ready=False, reason='asleep')", "asleep"),
        ("show", f"result['url'] = '{SITE}/'", "CHAT_LOST"),
    ):
        rig.after(action, change)
        assert said in refusal(driver.send, "k", second)
        rig.after(action, None)
    assert rig.count("submit") == 1
    driver.send("k", second)
    assert [turn["prompt"] for turn in rig.turns()] == ["hello", "again"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("sys.exit('no browser')", "status 1: no browser"),
        ("print('Starting...')", "outside protocol version 1"),
        ("answer['version'] = 2", "outside protocol version 1"),
        ("del result['driver']", "driver: Field required"),
        ("while True: print('x' * 2**20)", "more than 16 MiB"),
    ],
)
def test_a_faulty_driver_is_named_as_the_cause(rig, driver, source, said):
    rig.after("probe", source)
    assert said in refusal(driver.open, "k")


@pytest.mark.parametrize("command", ["./no-such-driver", "'unclosed"])
def test_a_driver_that_cannot_start_is_not_replaced_by_the_container(agent, monkeypatch, command):
    monkeypatch.setenv("HITCH_BROWSER_DRIVER", command)
    found = agent("gpt_diagnose")
    assert (found["ready"], found["driver"]) == (False, "outside")
    assert "cannot be started" in found["reason"]


def test_an_action_that_hangs_is_ended_with_its_children(rig, driver, monkeypatch):
    monkeypatch.setenv("HITCH_BROWSER_DRIVER_TIMEOUT_MS", "1000")
    rig.after("probe", "os.system('echo $$ > child; exec sleep 600')")
    assert "within 1 s" in refusal(driver.open, "k")
    child = Path("/proc", (rig.browser / "child").read_text().strip(), "cwd")
    eventually(lambda: not child.exists())


def test_a_task_can_be_planned_but_no_turn_authorises_anything(rig, agent):
    plan = "[C2C]\nSTATE: PLAN\nTASK_ID: t1\nITERATION: 1\n\nACTIONS:\n@agent go"
    rig.after("snapshot", f"if 'GOAL:' in result['text']: result['text'] = {plan!r}")
    init = "[C2C]\nSTATE: INIT\nTASK_ID: t1\nITERATION: 0\n\nGOAL:\n@agent tidy up"
    agent("hitch_send_state", message=init)
    assert agent("hitch_wait_reply")["state"] == "PLAN"
    assert agent("hitch_check_dispatch")["authorized"] is False


def test_no_model_can_be_asked_for(rig, driver):
    message = ChatMessage(id="1", text="hello", model="GPT-5 Pro")
    assert refusal(driver.send, "k", message).startswith("MODEL_UNAVAILABLE")
    assert rig.turns() == []


def test_it_needs_the_owners_consent(rig, driver, agent):
    preferences.save_consent(rig.instance, preferences.BrowserConsent(enabled=False))
    for call in (driver.open, driver.look, driver.bound, driver.close, driver.screenshot):
        assert refusal(call, "k").startswith("BROWSER_DISABLED")
    assert agent.error("gpt_chat", prompt="hello")["error"] == "BROWSER_DISABLED"
    assert agent("gpt_diagnose")["ready"] is False
    assert not (rig.browser / "actions").exists()
