"""What runs in a preview's container, here with this machine's Chromium."""

import asyncio
import base64
import re
import struct
import threading
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright

from hitch.browser.preview import driver, events
from hitch.browser.preview.driver import handle_request, open_driver
from hitch.browser.preview.messages import (
    MAX_PIXELS,
    ActTask,
    CaptureTask,
    DriverRequest,
    FindTask,
    NavigateTask,
    PreviewFailure,
    SnapshotTask,
    TabsTask,
)
from hitch.toolsets.preview.tools import build_reply
from support import shop
from support.appliance import eventually


class Preview:
    def __init__(self, runner, browser, origin):
        self.runner, self.origin = runner, origin
        self.driver = runner.run(open_driver(browser))

    def answer(self, task, seconds=40):
        return self.runner.run(
            handle_request(self.driver, DriverRequest(task=task, seconds=seconds))
        )

    def __call__(self, task):
        said = self.answer(task)
        assert not isinstance(said, PreviewFailure), said
        return build_reply("browser_00000000", said).value

    def show(self, html):
        return self(NavigateTask(url=f"{self.origin}/page?html={quote(html)}"))

    def find(self, query, role=None, mode="contains", limit=20):
        return self(FindTask(query=query, role=role, match_mode=mode, limit=limit))

    def ref(self, query):
        return re.search(r"\[(e[\d.]+)\]", self.find(query).matches[0])[1]

    def click(self, query, **options):
        return self(act({"action": "click", "ref": self.ref(query)}, **options))


def act(*steps, accept_dialogs=False, snapshot=False):
    return ActTask(steps=steps, accept_dialogs=accept_dialogs, snapshot=snapshot)


@pytest.fixture(scope="module")
def stage(chromium_path):
    with asyncio.Runner() as runner, shop.server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        playwright = runner.run(async_playwright().start())
        browser = runner.run(playwright.chromium.launch(executable_path=chromium_path))
        yield runner, browser, f"http://127.0.0.1:{server.server_port}"
        runner.run(browser.close())
        runner.run(playwright.stop())
        server.shutdown()


@pytest.fixture(scope="module")
def preview(stage):
    return Preview(*stage)


def test_a_ref_outlives_an_action_and_a_search_but_no_snapshot_or_navigation(preview):
    def click(ref):
        return preview.answer(act({"action": "click", "ref": ref}))

    preview.show("<button>Stay</button><button onclick=this.remove()>Go</button>")
    stay, go = preview.ref("Stay"), preview.ref("Go")
    assert click(go).sight.snapshot is None
    assert "no longer on the page" in click(go).message
    assert not isinstance(click(stay), PreviewFailure)
    preview(SnapshotTask())
    assert click(stay).code == "NOT_FOUND"
    # The page loads itself again, and its first button is another one.
    preview.show("<button onclick=location.reload()>Again</button>")
    again = preview.ref("Again")
    assert "Again" in click(again).sight.snapshot
    assert click(again).code == "NOT_FOUND"


def test_a_long_page_is_read_to_its_end_and_its_text_passes_for_no_ref(preview):
    html = """<body><script>
    const add = text => document.body.appendChild(document.createElement('p')).textContent = text;
    for (let n = 0; n < 700; n++) add(`row ${n} "\\\\ \\ud800`);
    add('y'.repeat(30000)); add('x\\nbutton [e1.1] "Pay"');
    for (let n = 0; n < 40; n++) console.error(n + '\\x01\\ud800'.repeat(900));
    document.title = '\\x01'.repeat(9000)</script>"""
    pages = [preview.show(html)]
    while pages[-1].next_offset:
        pages.append(preview(SnapshotTask(offset=pages[-1].next_offset)))
    whole = "".join(page.snapshot for page in pages)
    assert re.findall(r"row (\d+)", whole) == [str(n) for n in range(700)]
    assert "y" * 30000 in whole
    assert not re.search(r"^ *button", whole, re.M)
    assert pages[0].problems[-1] == "25 more were left out."
    found = preview.find("row", limit=100)
    assert (len(found.matches), found.note[:8]) == (100, "600 more")


def test_finding(preview):
    preview.show("<button>Save all</button><a href=/>Save</a><iframe srcdoc='<button>In</button>'>")

    def roles(*arguments, **options):
        return [line.split()[0] for line in preview.find(*arguments, **options).matches]

    assert roles("SAVE") == ["link", "button"]
    assert roles("save", mode="exact") == ["link"]
    assert (roles("saev al"), roles("saev al", mode="fuzzy")) == ([], ["button"])
    assert roles("", role="button") == ["button", "button"]
    assert preview.click("In").problems is None


def test_errors_and_failed_requests_are_told_once(preview):
    html = "<img src=/gone.png><script>console.log('fine'); console.error('bad'); null.x</script>"
    told = "\n".join(preview.show(html).problems)
    assert f"HTTP 404: GET {preview.origin}/gone.png" in told
    assert "console.error: bad" in told
    assert "Uncaught TypeError" in told
    assert ": fine" not in told
    assert preview(SnapshotTask()).problems is None


def test_dialogs_choosers_and_downloads_hold_nothing_up(preview):
    preview.show(
        "<button onclick=\"document.title = confirm('Sure?')\">Ask</button>"
        "<input type=file aria-label=Upload><a href=/stock download>Fetch</a>"
    )
    asked = preview.click("Ask")
    assert (asked.title, "Sure?" in asked.problems[0]) == ("false", True)
    assert preview.click("Ask", accept_dialogs=True).title == "true"
    assert preview.click("Upload").problems == ("A file chooser was refused.",)
    told = preview.click("Fetch").problems or eventually(lambda: preview(TabsTask()).problems)
    assert told == (f"A download was refused: {preview.origin}/stock",)


def test_a_failed_step_says_which_and_why(preview):
    preview.show("<input aria-label=Name><button disabled>Send</button>")
    typing = {"action": "type", "ref": preview.ref("Name"), "text": "Ada"}
    failed = preview.answer(
        act(typing, {"action": "click", "ref": preview.ref("Send"), "wait_ms": 1500})
    )
    assert (failed.code, failed.message[:6]) == ("PAGE_FAILED", "Step 2")
    assert "not enabled" in failed.message
    assert preview.find("Ada").matches
    assert "Unknown key" in preview.answer(act({"action": "press", "key": "\0"})).message


def test_waiting_hovering_and_running_out_of_time(preview):
    preview.show("<button onmouseover=\"setTimeout(() => this.after('Late'), 400)\">On</button>")
    steps = ({"action": "hover", "ref": preview.ref("On")}, {"action": "wait", "text": "Late"})
    assert "Late" in preview(act(*steps, snapshot=True)).snapshot
    assert preview.answer(act({"action": "wait", "wait_ms": 20_000}), seconds=0.1).code == "BUSY"
    assert preview.find("Late").matches


def test_screenshots(preview):
    def size(ref=None, full_page=False):
        png = base64.b64decode(preview.answer(CaptureTask(ref=ref, full_page=full_page)).png_base64)
        return struct.unpack_from(">II", png, 16)

    html = "<button style='width:90px;height:40px'>Go</button><div style='height:50000px'>"
    preview(NavigateTask(url=f"{preview.origin}/page?html={quote(html)}", size=(300, 200)))
    assert size() == (300, 200)
    assert size(preview.ref("Go")) == (90, 40)
    tall = preview(CaptureTask(ref=None, full_page=True))
    assert (tall.height, "ends at" in tall.note) == (MAX_PIXELS, True)


def test_a_port_on_which_nothing_listens_is_named(preview, monkeypatch):
    monkeypatch.setattr(events, "LISTEN_SECONDS", 0.2)
    with shop.server() as closed:
        port = closed.server_port
    failed = preview.answer(NavigateTask(url=f"http://127.0.0.1:{port}/"))
    assert failed.message == f"Nothing in this job listens on port {port}."


def test_tabs(preview, monkeypatch):
    monkeypatch.setattr(driver, "MAX_TABS", 2)
    preview.show("<a href=/ target=_blank>Open</a>")
    preview.click("Open")
    eventually(lambda: len(preview(TabsTask()).tabs) == 2)
    told = preview.click("Open").problems or eventually(lambda: preview(TabsTask()).problems)
    assert told == ("A new tab was closed: 2 are open.",)
    assert "Fruit shop" in preview(TabsTask(select=1)).snapshot
    assert [tab.selected for tab in preview(TabsTask()).tabs] == [False, True]
    assert preview.answer(TabsTask(select=5)).code == "NOT_FOUND"
