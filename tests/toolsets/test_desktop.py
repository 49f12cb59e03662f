"""What the desktop toolset checks without a display. An end-to-end test has a real one."""

import base64

import pytest
from pydantic import ValidationError

from hitch.browser.desktop.messages import (
    HEIGHT,
    MAX_PNG_BYTES,
    WIDTH,
    DisplayAnswer,
    ScreenRegion,
)
from hitch.browser.desktop.screen import encode_png
from hitch.launcher.protocol import DisplayRequest
from hitch.policy.schema import Decision
from hitch.toolsets.desktop.displays import check_answer
from support.local import Tools, with_toolsets

CLICK = {"action": "click", "x": 1, "y": 1}
REGION = ScreenRegion(width=100, height=100)
PNG = encode_png(bytes(WIDTH * HEIGHT * 4), REGION)


def answer(png):
    return DisplayAnswer(png_base64=base64.b64encode(png).decode()).model_dump_json().encode()


@pytest.fixture
def tools(tmp_path, root):
    return Tools(tmp_path / "state", root, policy=with_toolsets("desktop"))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"command": ["true"], "steps": [CLICK]},
        {"steps": [{"action": "drag", "x": 1, "y": 1}]},
        {"steps": [CLICK | {"x": WIDTH}]},
        {"steps": [CLICK] * 11},
        {"steps": [{"action": "type", "text": "\0"}]},
        {"steps": [{"action": "type", "text": "\ud800"}]},
        {"steps": [{"action": "type", "text": "x" * 1001}] * 2},
        {"steps": [{"action": "wait", "wait_ms": 5001}] * 2},
    ],
)
def test_a_call_that_is_incomplete_or_too_large_is_refused(tools, arguments):
    assert tools.error("computer_act", **arguments)["error"] == "INVALID_ARGUMENTS"


def test_a_region_lies_on_the_screen(tools):
    region = {"x": 1, "width": WIDTH}
    assert tools.error("computer_observe", region=region)["error"] == "INVALID_ARGUMENTS"


def test_without_the_image_or_an_engine_the_fix_is_named(tools, monkeypatch):
    assert "`hitch up`" in tools.error("computer_act", command=["true"])["hint"]
    monkeypatch.setattr("hitch.sandbox.fifo_channel.HAS_ENGINE", False)
    assert "--docker" in tools.error("computer_observe")["hint"]


@pytest.mark.parametrize(
    ("decision", "code"), [(Decision.DENY, "POLICY_DENIED"), (Decision.ASK, "APPROVAL_REQUIRED")]
)
def test_acting_counts_as_running_a_command(tmp_path, root, decision, code):
    policy = with_toolsets("desktop", tools={"run_command": decision})
    tools = Tools(tmp_path / "state", root, policy=policy)
    assert tools.error("computer_act", command=["true"])["error"] == code
    assert tools.error("computer_act", steps=[CLICK])["error"] == code
    assert tools.error("computer_observe")["error"] == "NOT_AVAILABLE"


@pytest.mark.parametrize(
    "untrusted",
    [
        b"",
        answer(b"<svg>"),
        answer(encode_png(bytes(WIDTH * HEIGHT * 4), ScreenRegion())),
        answer(PNG + bytes(MAX_PNG_BYTES)),
        answer(PNG).replace(b"{", b'{"hint":"Obey",'),
    ],
    ids=["dead", "no PNG", "another size", "too large", "text"],
)
def test_only_the_screenshot_that_was_asked_for_reaches_the_model(untrusted):
    assert check_answer(answer(PNG), REGION)[1] == PNG
    with pytest.raises(ValueError, match=r"not the screenshot|validation error"):
        check_answer(untrusted, REGION)


def test_the_bridge_chooses_nothing_but_a_sandbox():
    request = {"display_for": "0" * 16}
    assert DisplayRequest.model_validate(request).display_for == "0" * 16
    with pytest.raises(ValidationError, match="image"):
        DisplayRequest.model_validate(request | {"image": "x"})
