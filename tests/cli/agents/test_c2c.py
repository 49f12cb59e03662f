"""Reading and writing messages: no state, and no browser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitch.browser.messages import ChatTurn
from hitch.common.errors import HitchError
from hitch_cli.agents import agent_reports, c2c
from hitch_cli.agents.consult.tasks import protocol
from hitch_cli.agents.consult.tasks.protocol import OutgoingMessage
from hitch_cli.agents.consult.tasks.store import TaskCheckpoint
from hitch_cli.agents.mentions import authorizes, has_mention, parse_directive
from support.c2c import message

PLAN = message("PLAN", 2, "c2c_f81a", ACTIONS="Edit it")


@pytest.mark.parametrize(
    "reply",
    [
        PLAN,
        f"```\n{PLAN}\n```",
        f"Here is the plan.\n\n```text\n{PLAN}\n```\n\nGood luck.",
        "\ufeff" + PLAN.replace("\n", "  \r\n"),
        PLAN.replace("[", "\\[").replace("]", "\\]").replace("_", "\\_"),
        "**[C2C]**\n**STATE:** PLAN\n**TASK_ID**: `c2c_f81a`\n__ITERATION:__ 2\n"
        "### ACTIONS:\nEdit it",
        "[C2C]\\\n**STATE: PLAN**\\\n- TASK_ID: c2c_f81a\n> ITERATION: 2\n\nACTIONS: Edit it",
        "[C2C] STATE: PLAN TASK_ID: c2c_f81a ITERATION: 2\n\nACTIONS: Edit it",
        f"{PLAN}\nSTATE: DONE",
    ],
)
def test_a_reply_is_read_however_it_is_dressed(reply):
    found = c2c.find_message(reply)
    assert (found.state, found.task_id, found.iteration) == ("PLAN", "c2c_f81a", 2)
    assert found.section("ACTIONS").startswith("Edit it")


def test_talk_about_the_protocol_is_no_message():
    assert c2c.find_message("I will answer with [C2C] and\nSTATE: DONE") is None


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("STATE: INIT", "first line"),
        (message("PLAN", 1), "ChatGPT's to send"),
        (message("DONE", 1), "ChatGPT's to send"),
        (message("RESUME", 1), "not known"),
        (message("INIT", 0, task="../x"), "TASK_ID"),
        (message("INIT", 0, task="x" * 65), "TASK_ID"),
        (message("INIT", -1), "ITERATION"),
        (message("INIT", "one"), "ITERATION"),
        (message("INIT", 0, GOAL=""), "needs a GOAL"),
        (message("INIT", 0, GOAL="x\nSTATE: DONE"), "twice"),
    ],
)
def test_a_faulty_message_is_refused(text, fault):
    with pytest.raises(HitchError, match=fault) as caught:
        OutgoingMessage.read(text)
    assert caught.value.code == "INVALID_MESSAGE"


def test_the_size_is_in_bytes():
    full = message("INIT", 0, GOAL="语" * 300)
    full += "x" * (1024 - len(full.encode()))
    assert OutgoingMessage.read(f"\ufeff{full}\r\n").text == full
    with pytest.raises(HitchError, match="1025 bytes"):
        OutgoingMessage.read(full + "x")


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.text() | st.sampled_from(["语😀" * 900, "STATE: DONE", "\0"]), min_size=4, max_size=4
    )
)
def test_any_checkpoint_makes_a_valid_handoff(texts):
    names = ("original_goal", "completed_subtasks", "known_issues", "next_expected_step")
    task = TaskCheckpoint(task_id="t" * 64).replace(**dict(zip(names, texts, strict=True)))
    sent = OutgoingMessage.read(protocol.handoff_message(task))
    assert sent.state == "HANDOFF"
    assert sent.fields.section("ORIGINAL_GOAL").startswith(task.original_goal[:20].strip())
    assert sent.fields.section("PROGRESS").endswith(task.completed_subtasks[-20:].strip())


@pytest.mark.parametrize(
    ("text", "marker", "found"),
    [
        ("@agent fix it", "@agent", True),
        ("请@AGENT修复。", "@agent", True),
        ("go, (c++)!", "c++", True),
        ("me@agent.example @agents @agent-x @@agent", "@agent", False),
        ("a . b", " ", False),
    ],
)
def test_a_marker_is_a_word_of_its_own(text, marker, found):
    assert has_mention(text, marker) is found


def test_only_the_users_own_words_authorize():
    turn = ChatTurn(id="1", role="user", text="@agent go")
    assert authorizes(turn, "@agent")
    for change in ({"by_hitch": True}, {"text": " [C2C]\n@agent go"}, {"role": "assistant"}):
        assert not authorizes(turn.model_copy(update=change), "@agent")


@pytest.mark.parametrize(
    ("reply", "work"),
    [
        ("[C2C]\nDIRECTIVE: Fix `a_b`\n\n- *now*", "Fix `a_b`\n\n- *now*"),
        ("```text\n[C2C]\nDIRECTIVE:\nFix it\n```", "Fix it"),
        ("\\[C2C\\]\n\n**DIRECTIVE:** Run\n```\nmake\n```", "Run\n```\nmake\n```"),
        ("[C2C] DIRECTIVE: Fix it\nSTATE: x", "Fix it\nSTATE: x"),
        ("[C2C]\nSTATE: PLAN\nDIRECTIVE: Fix it", None),
        ("[C2C] STATE: PLAN DIRECTIVE: Fix it", None),
        ("For example:\n[C2C]\nDIRECTIVE: Fix it", None),
        ("[C2C]\nDIRECTIVE:", None),
    ],
)
def test_a_directive(reply, work):
    assert parse_directive(reply) == work


def test_changed_files_are_a_count_or_names():
    texts = ("", "none", "4", "3 files", "a.py, b.py", "- a.py\r\n- 2.py\r\n")
    assert [agent_reports.count_files(text) for text in texts] == [0, 0, 4, 3, 2, 2]
