"""The protocol's rules, with no engine and no browser."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from hitch.browser.messages import PageCondition
from hitch.common.errors import Code, HitchError
from hitch_cli.agents.consult.calls import AgentSession
from hitch_cli.agents.consult.tasks import chats
from hitch_cli.agents.consult.tasks.chats import LiveSessions
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.main import application
from support.c2c import Paper, message
from support.control import InProcess
from support.trees import write


@pytest.fixture
def world(tmp_path, monkeypatch):
    root = write(tmp_path / "code", {"app/.git/HEAD": "", "app/src/a.py": "", ".env": "x"})
    instance, paper = Instance(tmp_path / "state"), Paper()
    instance.folder.mkdir()
    instance.save(InstanceConfig(roots=(str(root),)))
    monkeypatch.setenv("HOME", str(write(tmp_path / "home", {"x": ""})))
    monkeypatch.setenv("HITCH_STATE_DIR", str(instance.folder))
    monkeypatch.setenv("HITCH_BROWSER_SITE", "https://chat.test")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.chdir(root / "app")

    def agent(name="codex", start=root / "app/src"):
        return InProcess(AgentSession(instance, start, name), paper)

    return SimpleNamespace(root=root, home=tmp_path / "home", paper=paper, agent=agent)


def end(agent):
    """Its lock goes, as at the end of its process."""
    chats._session_states.pop(agent.session).live_sessions._own.close()


def send(agent, *parts, **sections):
    return agent("hitch_send_state", message=message(*parts, **sections))


def refused(agent, *parts, **sections):
    return agent.error("hitch_send_state", message=message(*parts, **sections))


def wait(agent, **arguments):
    return agent("hitch_wait_reply", timeout_seconds=0, **arguments)


def planned(world, task="fix"):
    agent = world.agent()
    world.paper.replies.append(message("PLAN", 1, task, ACTIONS="Edit a.py"))
    send(agent, "INIT", 0, task)
    assert wait(agent)["state"] == "PLAN"
    return agent


def cli(*words):
    done = CliRunner().invoke(application(), [*words, "--json"], catch_exceptions=False)
    return json.loads(done.stdout) if done.exit_code == 0 else done.output


def test_iterations_go_in_order(world):
    agent = world.agent()
    assert "not begun" in refused(agent, "EXECUTED", 1)["message"]
    assert "ITERATION: 0" in refused(agent, "INIT", 1)["hint"]
    world.paper.replies += [message("PLAN", 1), "Noted", message("DONE", 1)]
    send(agent, "INIT", 0)
    assert "had its INIT" in refused(agent, "INIT", 0, GOAL="Another")["message"]
    assert "no new PLAN" in refused(agent, "EXECUTED", 1)["message"]
    wait(agent)
    assert "ITERATION: 1" in refused(agent, "EXECUTED", 2)["hint"]
    send(agent, "EXECUTING", 1)
    assert "not recorded" in send(agent, "EXECUTED", 1)["note"]
    assert "no new PLAN" in refused(agent, "EXECUTED", 2)["message"]
    assert wait(agent)["state"] == "DONE"
    assert "is DONE" in refused(agent, "EXECUTED", 2)["message"]
    first, *later = world.paper.asked()
    assert 'The workspace is "code"' in first
    assert 'its folder "app"' in first
    assert later == [message("EXECUTING", 1), message("EXECUTED", 1)]


def test_the_limit_holds_until_the_owner_raises_it(world):
    write(world.home, {".c2c.json": '{"maxIterations": 1}'})
    write(world.root, {"app/.c2c.json": '{"maxIterations": 9}'})
    agent = planned(world)
    world.paper.replies.append(message("PLAN", 2))
    send(agent, "EXECUTED", 1)
    assert wait(agent)["limitReached"]
    assert refused(agent, "EXECUTED", 2)["error"] == "ITERATION_LIMIT"
    assert refused(agent, "ERROR", 2)["error"] == "ITERATION_LIMIT"
    write(world.home, {".c2c.json": '{"maxIterations": 2}'})
    assert send(agent, "EXECUTED", 2)["sent"]


@pytest.mark.parametrize(
    "reply", [message("PLAN", 1, "other"), message("PLAN", 2), message("INIT", 1), "Just do it."]
)
def test_a_reply_that_does_not_fit_is_flagged_and_moves_nothing(world, reply):
    agent = world.agent()
    world.paper.replies += [reply, reply, message("PLAN", 1)]
    send(agent, "INIT", 0)
    for _ in range(2):
        assert wait(agent)["mismatch"]
        assert "no new PLAN" in refused(agent, "EXECUTED", 1)["message"]
        send(agent, "ERROR", 0, REASON="Use the form")
    assert "mismatch" not in wait(agent)


@pytest.mark.parametrize("state", ["BLOCKED", "ERROR"])
def test_a_wait_for_a_plan_ends_and_a_later_reply_counts(world, state):
    agent = world.agent()
    world.paper.replies.append(message(state, 0, REASON="Which database?"))
    url = send(agent, "INIT", 0)["url"]
    assert agent("hitch_wait_reply", expect_state="PLAN")["state"] == state
    assert agent("hitch_chat_info")["task"]["waitingFor"] == "USER"
    world.paper.add(url, "user", "SQLite")
    world.paper.add(url, "assistant", message("PLAN", 1))
    assert wait(agent)["state"] == "PLAN"


def test_what_needs_a_person_ends_a_wait(world):
    agent = world.agent()
    send(agent, "INIT", 0)
    world.paper.condition = PageCondition.GENERATING
    assert wait(agent)["status"] == "generating"
    world.paper.condition = PageCondition.LOGIN
    reading = agent("hitch_wait_reply")
    assert (reading["status"], reading["condition"]) == ("error", "login")


def test_a_send_goes_once_and_a_reply_is_new_once_across_restarts(world):
    def crash():
        raise HitchError(Code.DRIVER_FAILED, "No answer.", "Try again.")

    world.paper.after_send, world.paper.replies = crash, [message("PLAN", 1)]
    first = world.agent()
    assert refused(first, "INIT", 0)["error"] == "DRIVER_FAILED"
    end(first)
    second = world.agent()
    assert second.error("hitch_wait_reply")["error"] == "SEND_FAILED"
    assert send(second, "INIT", 0, GOAL="Reworded")["repeated"]
    assert send(second, "INIT", 0, GOAL="Reworded")["repeated"]
    assert len(world.paper.asked()) == 1
    assert wait(second)["status"] == "replied"
    end(second)
    third = world.agent()
    assert wait(third)["status"] == "timeout"
    assert third("hitch_read_reply")["state"] == "PLAN"


def test_two_sessions_of_one_agent_share_nothing(world):
    first, second = planned(world), world.agent()
    assert second.error("hitch_read_reply")["error"] == "NOT_FOUND"
    assert second("hitch_open_chat")["url"] is None
    assert refused(second, "INIT", 0)["error"] == "BUSY"
    assert second.error("hitch_send_handoff", task_id="fix")["error"] == "BUSY"
    urls = {send(second, "INIT", 0, "own")["url"], send(world.agent("zcode"), "INIT", 0)["url"]}
    assert len(urls | {first("hitch_chat_info")["chatUrl"]}) == 3
    end(first)
    assert send(second, "EXECUTED", 1)["sent"]
    assert second.error("hitch_wait_reply")["hint"] == "Pass task_id."
    assert wait(second, task_id="own")["status"] == "timeout"


def test_a_handoff_carries_a_report_that_never_arrived(world):
    agent = planned(world)
    assert agent.error("hitch_send_handoff", task_id="other")["error"] == "NO_CHECKPOINT"
    world.paper.chats.clear()
    assert "hitch_send_handoff" in refused(agent, "EXECUTED", 1, RESULT="It adds")["hint"]
    agent("hitch_open_chat", task_id="fix", fresh=True)
    assert "hitch_send_handoff" in refused(agent, "EXECUTED", 1)["hint"]
    world.paper.replies.append(message("DONE", 1))
    assert "(1) It adds" in agent("hitch_send_handoff")["message"]
    assert agent("hitch_send_handoff")["repeated"]
    (asked,) = world.paper.asked()
    assert "ORIGINAL_GOAL: Make it add" in asked
    assert "workspace_info" in asked
    assert wait(agent)["state"] == "DONE"


def test_a_directive_needs_the_user_and_is_handed_out_once(world):
    write(world.root, {".c2c.json": '{"dispatchMarker": "@bot"}'})
    paper, agent, work = world.paper, world.agent(), "[C2C]\nDIRECTIVE: Fix it"
    agent("hitch_open_chat", url=(url := paper.new_chat()), task_id="chat")
    paper.replies.append(work)
    agent("hitch_send_state", message="[C2C]\nSTATE: FOLLOW")
    assert '"@bot"' in paper.asked()[0]
    assert not agent("hitch_check_dispatch")["authorized"]
    assert agent("hitch_wait_directive", timeout_seconds=0)["status"] == "timeout"
    paper.add(url, "user", "@bot please")
    paper.add(url, "assistant", work[:-2], finished=False)
    assert agent("hitch_check_dispatch")["authorized"]
    assert agent("hitch_wait_directive", timeout_seconds=0)["status"] == "timeout"
    paper.add(url, "assistant", work)
    assert agent("hitch_wait_directive")["directive"] == "Fix it"
    paper.add(url, "assistant", work)
    (other := world.agent("zcode"))("hitch_open_chat", url=url)
    assert "handed out" in other("hitch_wait_directive", timeout_seconds=0)["note"]
    assert send(agent, "EXECUTED", 1, "chat")["url"] == url


def test_the_workspace_is_the_innermost_root(world):
    Instance.current().save(InstanceConfig(roots=(str(world.root), str(world.root / "app"))))
    assert world.agent()("hitch_chat_info")["session"]["workspaceName"] == "app"
    assert world.agent(start=world.root)("hitch_chat_info")["session"]["workspaceName"] == "code"
    assert "hitch workspace add" in world.agent(start=world.home).error("hitch_chat_info")["hint"]


def test_the_owner_reads_corrects_and_clears_a_checkpoint(world):
    agent = planned(world)
    assert cli("session", "get")["session"]["nextExpectedStep"] == "Edit a.py"
    changed = cli("session", "set", "--state", "EXECUTED", "--known-issues", "Flaky")["session"]
    assert (changed["protocolState"], changed["originalGoal"]) == ("EXECUTED_SENT", "Make it add")
    assert "KNOWN_ISSUES: Flaky" in agent("hitch_send_handoff")["message"]
    assert "--protocol-state takes" in cli("session", "set", "--state", "LOST")
    moved = cli("session", "set", "--url", "https://chat.test/g/p/c/abc/?x", "--clear-checkpoint")
    assert moved["conversation"]["url"] == "https://chat.test/c/abc"
    assert moved["session"]["originalGoal"] == ""
    assert cli("session", "clear", "--task", "fix")["cleared"]
    assert cli("session", "get", "--task", "fix")["session"] is None


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("../.env", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("link", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("../../home/x", "PATH_OUTSIDE_WORKSPACE"),
        ("large", "TOO_LARGE"),
        ("binary", "BINARY_FILE"),
        # It passes, and gets as far as looking for the bridge.
        ("largest", "ENGINE_UNAVAILABLE"),
    ],
)
def test_an_output_file_is_one_that_chatgpt_could_read(world, file, code):
    files = {"large": "x" * 262_145, "largest": "x" * 262_144, "binary": b"\0\1"}
    (write(world.root / "app", files) / "link").symlink_to("../.env")
    with pytest.raises(HitchError) as caught:
        cli("record", "--task", "fix", "--iteration", "1", "--output-file", file)
    assert caught.value.code == code


def test_a_killed_sessions_hold_ends_with_it(world, tmp_path):
    script = (
        "import pathlib, sys; from hitch_cli.agents.consult.tasks.chats import LiveSessions\n"
        "own = LiveSessions(pathlib.Path(sys.argv[1]), 'other'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "alive"], **pipes) as other:
        other.stdout.readline()
        presence = LiveSessions(tmp_path / "alive", "own")
        assert presence.is_alive("other")
        other.kill()
    assert not presence.is_alive("other")
