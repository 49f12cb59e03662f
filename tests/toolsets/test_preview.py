"""The bridge's side of a preview. In place of the launcher and the browser there is a script."""

import asyncio
import base64
import os
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from hitch.browser.preview.messages import PreviewPage, PreviewResult, SnapshotTask
from hitch.common.errors import HitchError
from hitch.launcher import protocol
from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.containers.sandbox import PREVIEW_ANSWERS, PREVIEW_REQUESTS
from hitch.launcher.protocol import PreviewLease, PreviewRequest, Slot
from hitch.launcher.server import Leases
from hitch.policy.schema import Decision
from hitch.sandbox import fifo_channel
from hitch.sandbox.jobs.job import JobRecord
from hitch.toolsets.preview import sessions
from hitch.toolsets.preview.sessions import MAX_SESSIONS, PreviewSessions
from hitch.toolsets.preview.tools import build_reply, require_loopback
from hitch_cli.deploy import images
from support.local import Tools, with_toolsets

SLOT = "0123456789abcdef"
JOB = JobRecord(id="job_1", workspace="w", command="serve", started_ns=0)
SEEN = PreviewResult(sight=PreviewPage(url="http://localhost/", title="Shop"))
START = {"action": "start", "url": "http://localhost:8000/"}


@pytest.fixture
def tools(tmp_path, root):
    return Tools(tmp_path / "state", root, policy=with_toolsets("preview"))


@pytest.mark.parametrize(
    "url",
    ["http://localhost", "HTTPS://app.localhost:8443/a b?c#d", "http://127.0.0.2/", "http://[::1]"],
)
def test_loopback_is_opened(url):
    assert require_loopback(f"{url}\n") == url


@pytest.mark.parametrize(
    "url",
    [
        *("file:///a", "chrome://version", "view-source:http://localhost/", "javascript:1"),
        *("data:,a", "localhost:8000", "http://localhost.invalid/", "http://localhost@a.invalid/"),
        *("http://localhost\\@a.invalid", "http://127.0.0.999", "http://localhost:65536", ""),
        *("http://localhost:0", "http://localhost/\0", "http://localho\u017ft/"),
    ],
)
def test_nothing_else_is(tools, url):
    assert tools.error("browser_session", action="start", url=url)["error"] == "INVALID_URL"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("browser_session", {"action": "start"}),
        ("browser_session", {"action": "select_tab"}),
        ("browser_act", {}),
        ("browser_act", {"action": "type", "ref": "e1.1"}),
        ("browser_act", {"action": "type", "ref": "e1.1", "text": "\ud800"}),
        ("browser_act", {"action": "wait", "steps": [{"action": "wait"}]}),
        ("browser_act", {"steps": [{"action": "click"}]}),
        ("browser_act", {"steps": [{"action": "wait"}] * 9}),
    ],
)
def test_an_incomplete_call_is_refused(tools, name, arguments):
    assert tools.error(name, **arguments)["error"] == "INVALID_ARGUMENTS"


def test_without_the_image_or_an_engine_the_fix_is_named(tools, monkeypatch):
    refusal = tools.error("browser_session", **START)
    assert (refusal["error"], "`hitch up`" in refusal["hint"]) == ("NOT_AVAILABLE", True)
    monkeypatch.setattr("hitch.sandbox.fifo_channel.HAS_ENGINE", False)
    assert "--docker" in tools.error("browser_snapshot")["hint"]


def test_an_image_that_cannot_be_built_stops_nothing(engine, monkeypatch, capsys):
    broken = images.ImageRecipe(
        "browser", "Dockerfile", {"Dockerfile": b"FROM scratch\nCOPY absent /"}
    )
    monkeypatch.setattr(images, "browser_recipe", lambda: broken)
    assert images.ensure_preview_image(engine.api) is None
    assert "the desktop toolset and previews are off until" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("decision", "code"), [(Decision.DENY, "POLICY_DENIED"), (Decision.ASK, "APPROVAL_REQUIRED")]
)
def test_what_policy_says_of_commands_holds_for_acting_only(tmp_path, root, decision, code):
    policy = with_toolsets("preview", tools={"run_command": decision})
    tools = Tools(tmp_path / "state", root, policy=policy)
    assert tools.error("browser_session", **START)["error"] == code
    assert tools.error("browser_session", action="navigate")["error"] == code
    assert tools.error("browser_act", action="press", key="Enter")["error"] == code
    assert tools.error("browser_session", action="close")["error"] == "NOT_AVAILABLE"
    assert tools.error("browser_snapshot")["error"] == "NOT_AVAILABLE"


def test_a_session_is_one_clients_in_one_workspace_and_there_are_only_so_many(tmp_path):
    every = PreviewSessions()
    own = every.add("me", JOB)
    assert every.find("me", "w", None) is every.find("me", "w", own.id) is own
    for client, workspace in (("you", "w"), ("me", "other")):
        with pytest.raises(HitchError, match="no such browser session"):
            every.find(client, workspace, own.id)
    for _ in range(MAX_SESSIONS - 1):
        every.add("me", JOB)
    with pytest.raises(HitchError, match="Give session_id"):
        every.find("me", "w", None)
    with pytest.raises(HitchError, match="are open"):
        every.add("you", JOB)
    own.close()
    assert every.add("you", JOB) is every.find("you", "w", None)


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """A session whose browser has said `said`, and an event for when it lets the launcher go."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fifo_channel, "SOCKET", "launcher.sock")
    monkeypatch.setattr(protocol, "SLOTS", tmp_path)
    folder = Slot(SLOT).io
    folder.mkdir(parents=True)
    for name in (PREVIEW_REQUESTS, PREVIEW_ANSWERS):
        os.mkfifo(folder / name)

    @asynccontextmanager
    async def session(said=None, is_wanted=lambda: True):
        released = asyncio.Event()

        async def launcher(reader, writer):
            writer.write(PreviewLease(slot=SLOT).model_dump_json().encode() + b"\n")
            await reader.read()
            writer.close()
            released.set()

        async with (
            await asyncio.start_unix_server(launcher, fifo_channel.SOCKET),
            asyncio.timeout(60),
        ):
            opened = PreviewSessions().add("me", JOB)
            await opened.start(SLOT, time.monotonic() + 60, is_wanted)
            if said is not None:
                await asyncio.to_thread((folder / PREVIEW_ANSWERS).write_bytes, said)
            yield opened, released

    return session


def test_a_session_that_is_used_stays(scripted):
    async def run():
        async with scripted(SEEN.model_dump_json().encode() + b"\n") as (session, released):
            assert await session.ask(SnapshotTask(), time.monotonic() + 60) == SEEN
            assert not released.is_set()
            session.close()

    asyncio.run(run())


def test_a_revoked_clients_session_ends(scripted):
    async def run():
        async with scripted(is_wanted=iter([True, False]).__next__) as (_, released):
            assert await released.wait()

    asyncio.run(run())


def test_an_idle_session_ends(scripted, monkeypatch):
    async def run():
        async with scripted() as (_, released):
            assert await released.wait()

    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0.5)
    asyncio.run(run())


@pytest.mark.parametrize(
    "said",
    [
        b"",
        b'{"code": "APPROVAL_REQUIRED", "message": "m", "hint": "h"}\n',
        SEEN.model_dump_json().encode() + b" " * sessions.MAX_ANSWER_BYTES + b"\n",
    ],
    ids=["dead", "foreign code", "too long"],
)
def test_a_browser_that_gives_no_proper_answer_is_ended(scripted, said):
    async def run():
        async with scripted(said) as (session, released):
            with pytest.raises(HitchError, match="The browser is gone"):
                await session.ask(SnapshotTask(), time.monotonic() + 60)
            await released.wait()

    asyncio.run(run())


@pytest.mark.parametrize(
    "untrusted",
    [
        PreviewResult(sight=PreviewPage(url="u", title="t" * 24_000)),
        PreviewResult(sight=SEEN.sight, png_base64=base64.b64encode(b"<svg>" * 9).decode()),
        PreviewResult(sight=SEEN.sight, png_base64="é"),
    ],
)
def test_only_a_reply_that_fits_and_a_png_reach_the_model(untrusted):
    assert build_reply("id", SEEN).value.title == "Shop"
    with pytest.raises(HitchError, match="made no sense"):
        build_reply("id", untrusted)


@pytest.mark.parametrize("key", ["image", "mounts", "network"])
def test_the_bridge_chooses_nothing_but_a_sandbox(key):
    assert PreviewRequest.model_validate({"loopback_of": SLOT}).loopback_of == SLOT
    with pytest.raises(ValidationError, match=key):
        PreviewRequest.model_validate({"loopback_of": SLOT, key: "x"})


def test_and_only_one_that_is_leased_now():
    leases, sandbox = Leases(), SimpleNamespace(slot=Slot(SLOT))
    with leases.held(sandbox), leases.joined(SLOT, None) as found:
        assert found is sandbox
    with pytest.raises(LaunchRefused), leases.joined(SLOT, None):
        pass
