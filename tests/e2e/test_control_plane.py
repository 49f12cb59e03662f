"""`hitch control-plane` on stdio, the real browser in its container, and the stand-in site."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from support.appliance import Hitch, eventually
from support.c2c import message
from support.chatgpt import Address, Pause, Reply
from support.control import Agent
from support.trees import SECRET


def fenced(*parts, **sections):
    return f"```text\n{message(*parts, **sections)}\n```"


def asked(site, url):
    return [turn.text for turn in site.turns(url) if turn.role == "user"]


def test_it_starts_and_lists_its_tools_with_no_engine_and_no_workspace(tmp_path):
    hitch = Hitch(tmp_path, engine=None)
    with Agent(hitch, tmp_path, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}) as agent:
        tools = {n: tool for n, tool in agent.tools().items() if n.startswith("hitch_")}
        assert len(tools) == 8
        looking = {name for name, tool in tools.items() if tool["annotations"]["readOnlyHint"]}
        assert looking == {"hitch_read_reply", "hitch_chat_info", "hitch_check_dispatch"}
        assert "hitch workspace add" in agent.error("hitch_chat_info")["hint"]
        assert agent.error("hitch_wait_reply", timeout_seconds=601)["error"] == "INVALID_ARGUMENTS"
        assert agent.close() == 0
    assert not hitch.state_dir.exists()


def test_a_task_from_init_to_done_with_chatgpt_reading_the_real_diff(browser):
    project = browser.served.project(
        {"sum.py": "def add(a, b):\n    return a - b\n", ".env": SECRET}
    )
    site, seen = browser.site, {}

    def chatgpt(turns):
        """It knows only what the chat told it, and what the bridge gives its OAuth client."""
        workspace, folder = re.search(r'workspace="(\w+)".*folder "(.+?)"', turns[0].text).groups()
        bridge = browser.served.client.at(workspace=workspace)
        if len(turns) == 1:
            seen["source"] = bridge("read_file", path=f"{folder}/sum.py")
            return fenced("PLAN", 1, "whole_job", ACTIONS="Add, in sum.py")
        seen["diff"], seen["tests"] = bridge("git_diff", path=folder), bridge("test_status")
        is_mended = "+    return a + b" in str(seen["diff"])
        # In prose this time, which the page renders and hitch turns back into Markdown.
        return message("DONE" if is_mended else "BLOCKED", 1, "whole_job", SUMMARY="It **adds**")

    site.on("whole_job", chatgpt)
    with Agent(browser.hitch, project.root, "--harness", "codex") as agent:
        agent("hitch_send_state", message=message("INIT", 0, "whole_job"))
        plan = agent("hitch_wait_reply", expect_state="PLAN")
        assert (plan["state"], plan["iteration"]) == ("PLAN", 1)
        assert "a - b" in str(seen["source"])
        (project / "sum.py").write_text("def add(a, b):\n    return a + b\n")
        report = message("EXECUTED", 1, "whole_job", CHANGED_FILES="sum.py", TESTS="1 passed")
        assert "note" not in agent("hitch_send_state", message=report)
        assert agent("hitch_wait_reply")["state"] == "DONE"
        assert agent("hitch_chat_info")["task"]["protocolState"] == "DONE"
    assert asked(site, plan["url"])[1:] == [report]
    told = {name: seen["tests"][name] for name in ("reportedBy", "tests", "exitStatus")}
    assert told == {"reportedBy": "codex", "tests": "1 passed", "exitStatus": "unknown"}


def test_four_agents_hold_four_conversations_at_once(browser):
    project, site = browser.served.project(), browser.site
    together = threading.Barrier(4, timeout=120)

    def chatgpt(turns):
        task, goal = re.search(r"TASK_ID: (\S+).*?GOAL:\n(.+?)\n", turns[0].text, re.S).groups()
        # No reply ends before all four are being written.
        plan = fenced("PLAN", 1, task, ACTIONS=goal)
        return Reply(plan[:30], lambda: together.wait() * "", Address(), plan[30:])

    def work(number, name, task):
        with Agent(browser.hitch, project.root, "--harness", name) as agent:
            goal = f"crossing number {number}"
            agent("hitch_send_state", message=message("INIT", 0, task, GOAL=goal))
            plan = agent("hitch_wait_reply")
            assert "mismatch" not in plan
            assert goal in plan["text"]
            return plan["url"]

    site.on("crossing number", chatgpt)
    names, tasks = ("codex", "codex", "opencode", "zcode"), ("one", "two", "one", "one")
    with ThreadPoolExecutor(4) as threads:
        urls = list(threads.map(work, range(4), names, tasks))
    for number, url in enumerate(urls):
        (text,) = asked(site, url)
        assert f"crossing number {number}" in text


def test_a_task_outlives_a_cancel_its_process_and_its_chat(browser):
    project, site, release = browser.served.project(), browser.site, threading.Event()
    hitch, bridge = browser.hitch, browser.served.client
    init = message("INIT", 0, "lost", GOAL="Survive 语")
    site.on("STATE: INIT\nTASK_ID: lost", Reply(Pause(release), fenced("PLAN", 1, "lost")))
    site.on("STATE: HANDOFF\nTASK_ID: lost", fenced("DONE", 1, "lost"))
    with ExitStack() as stack:
        first = stack.enter_context(Agent(hitch, project.root))
        first("hitch_send_state", message=init)
        cancelled, left = first.start("hitch_wait_reply"), first.start("hitch_wait_directive")
        assert first("hitch_chat_info")["unfinishedTasks"] == ["lost"]
        first.cancel(cancelled)
        first.tools()
        # A wait that went on would take this reply, and the next session would miss it.
        release.set()
        eventually(lambda: first("hitch_read_reply")["status"] == "replied")
        eventually(lambda: left.id in [n["params"]["progressToken"] for n in first.notifications])
        assert first.close() == 0

        second = stack.enter_context(Agent(hitch, hitch.folder, "--workspace", project.root))
        assert second("hitch_send_state", message=init)["repeated"]
        plan = second("hitch_wait_reply", timeout_seconds=60)
        assert plan["state"] == "PLAN"
        old = plan["url"]
        assert len(asked(site, old)) == 1
        (project / "log").write_bytes("\ufeff== 2 passed in 0.1s ==\r\n".encode())
        options = ("--command", "pytest", "--exit-code", 0, "--output-file", "log")
        record = hitch.ok("record", "--task", "lost", "--iteration", 1, *options, cwd=project.root)

        site.delete(old)
        report = message("EXECUTED", 1, "lost", RESULT="Survived")
        assert second.error("hitch_send_state", message=report)["error"] == "CHAT_LOST"
        second("hitch_send_handoff", task_id="lost")
        done = second("hitch_wait_reply")
    assert done["state"] == "DONE"
    (handoff,) = asked(site, done["url"])
    assert all(words in handoff for words in ("Survive 语", "(1) Survived", "workspace_info"))
    (only,) = (r for r in bridge("execution_summary")["records"] if r["taskId"] == "lost")
    assert (only["tests"], only["exitStatus"]) == ("2 passed in 0.1s", "ok")
    output = bridge("execution_output", id=record["id"])
    assert (output["text"], output["reportedBy"]) == ("== 2 passed in 0.1s ==\r\n", "agent")
    assert "did not see" in bridge("read_job", job_id=record["id"])["hint"]
