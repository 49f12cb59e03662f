"""The browser's container: its door, its window and its life. These tests have their own."""

import base64
import json
import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import urlsplit

import pytest
from fastapi.responses import HTMLResponse, RedirectResponse
from playwright.sync_api import expect

from hitch.browser.messages import MAX_BODY_BYTES, ChatFile, ChatMessage, PageCondition
from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.browser import OWNERS_MACHINE, PORT, SITE_VARIABLE, browser_spec
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch_cli.agents.browser.container import browser_token, is_sandboxed
from hitch_cli.deploy.stack import Stack
from support.appliance import eventually
from support.browser import browsing, this_machine
from support.chatgpt import Pause, Reply, markup


@pytest.fixture(scope="module")
def own(engine, tmp_path_factory, markup):
    with browsing(engine, tmp_path_factory.mktemp("own"), False, markup) as browser:
        yield browser


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def status_of(url, method="POST", **headers):
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc, timeout=30)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, address.path, headers=named)
        return connection.getresponse().status


def handshake(window, **headers):
    key = base64.b64encode(os.urandom(16)).decode()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Version": "13"}
    return status_of(f"{window}socket", "GET", Sec_WebSocket_Key=key, **upgrade, **headers)


def watching(chromium, url):
    page = chromium.new_page(viewport={"width": 1366, "height": 768})
    page.goto(url)
    expect(page.get_by_role("status")).to_contain_text("Sign in", timeout=60_000)
    return page


# Where the screen first has a link's blue, below the toolbar, as a place in the viewer's page.
LINK = """() => {
    const canvas = document.querySelector("canvas"), box = canvas.getBoundingClientRect();
    const { width } = canvas, top = 90, scale = box.width / width;
    const { data } = canvas.getContext("2d").getImageData(0, top, width, 60);
    for (let i = 0; i < data.length; i += 4)
        if (data[i] < 50 && data[i + 1] < 50 && data[i + 2] > 190)
            return [box.x + (i / 4 % width + 8) * scale, box.y + (top + i / 4 / width + 4) * scale];
}"""
SIDEBAR_GONE = """() =>
    document.querySelector("canvas").getContext("2d").getImageData(50, 700, 1, 1).data[0] > 251"""


def sign_in(page):
    """As a person does, by nothing but pixels, a mouse and keys."""
    page.mouse.click(*eventually(lambda: page.evaluate(LINK)))
    eventually(lambda: page.evaluate(SIDEBAR_GONE))
    page.keyboard.type("Me@example.test")
    page.keyboard.press("Tab")
    page.get_by_placeholder("Paste here").fill("dummy password")
    page.keyboard.press("Enter")


def ask(driver, key, text, **more):
    driver.send(key, ChatMessage(id=text, text=text, **more))
    return driver.answer(key, text, 60)


def test_several_processes_start_one_container_with_no_bridge(own, threads):
    assert own.hitch.ok("status")["containers"] == []
    assert own.driver.bound("any") is None
    assert own.driver.readiness()["ready"] is False
    answers = list(threads.map(lambda _: own.hitch.ok("login", "--no-wait"), range(2)))
    assert len({urlsplit(answer["url"]).port for answer in answers}) == 1
    running = {"role": "browser", "id": own.container.id, "state": "running"}
    assert own.hitch.ok("status")["containers"] == [running]
    lines = own.hitch.ok("logs")["lines"]
    assert [line["role"] for line in lines if "Chromium is ready" in line["text"]] == ["browser"]
    assert own.driver.readiness() == {"ready": True, "driver": "container"}


def test_the_service_takes_only_its_own_token_from_this_machine(own):
    origin = f"http://{urlsplit(own.driver.window()[0]).netloc}"
    url, bearer = f"{origin}/ticket", f"Bearer {browser_token(own.instance)}"
    assert status_of(url, Authorization=bearer) == 200
    assert status_of(url) == status_of(f"{origin}/nowhere") == 401
    assert status_of(url, Authorization=f"Bearer {own.instance.token()}") == 401
    assert status_of(url, Authorization=bearer, Host="rebound.test") == 421
    assert status_of(url, Authorization=bearer, Origin=own.site.url) == 403
    assert status_of(url, Authorization=bearer, Content_Length=str(MAX_BODY_BYTES + 1)) == 413
    assert status_of(url, Authorization=bearer, Transfer_Encoding="chunked") == 413
    inspected = json.dumps([own.container.attrs, own.container.top()])
    assert browser_token(own.instance) not in inspected
    assert own.instance.token() not in inspected


def test_a_ticket_shows_the_window_once_and_opens_nothing_else(own):
    window, _ = own.driver.window()
    origin, secret = window.rstrip("/").split("/window/")
    assert status_of(window, "GET") == status_of(f"{window}core/rfb.js", "GET") == 200
    assert status_of(f"{window}../../profile", "GET") == 404
    assert status_of(f"{origin}/ticket", Authorization=f"Bearer {secret}") == 401
    assert handshake(f"{origin}/window/{'x' * 43}/") == 403
    assert handshake(window, Origin=own.site.url) == 403
    assert handshake(window, Origin=origin) == 101
    assert handshake(window, Origin=origin) == status_of(window, "GET") == 403


def test_nothing_else_listens_while_someone_watches(own, chromium):
    with closing(watching(chromium, own.driver.window()[0])):
        tables = own.container.exec_run(["cat", "/proc/net/tcp", "/proc/net/tcp6"]).output.decode()
    listening = [row[1] for row in map(str.split, tables.splitlines()) if row[3:4] == ["0A"]]
    # Beside the engine's own resolver, at 127.0.0.11.
    service, proxy = sorted(each for each in listening if "0B00007F" not in each)
    assert (service, proxy[:8]) == (f"00000000:{PORT:04X}", "0100007F")


def test_chromium_has_its_own_sandbox_with_no_capability_and_no_mounts(own):
    def may(*command):
        return own.container.exec_run(command).exit_code == 0

    assert own.hitch.ok("browser", "status")["sandboxed"] is True
    assert "--no-sandbox" not in json.dumps(own.container.top())
    assert not own.container.attrs["HostConfig"]["CapAdd"]
    assert may("unshare", "--user", "true")
    assert not may("unshare", "--user", "--mount", "true")


# Tries each way to the test's listeners, and the same ways to the site, which must work.
PROBE = """<script type="module">
    const ask = (url) => fetch(url, {mode: "no-cors"});
    const open = (url) => new Promise((end) => { new WebSocket(url).onclose = end });
    const hosts = ["ADDRESS", "NAME", "[::ffff:ADDRESS]"].map((host) => `${host}:TCP_PORT`);
    const peer = new RTCPeerConnection({iceServers: [{urls: "stun:ADDRESS:UDP_PORT"},
        {urls: "turn:ADDRESS:TCP_PORT?transport=tcp", username: "a", credential: "b"}]});
    const gathered = new Promise((end) => { peer.onicecandidate = (e) => e.candidate || end() });
    peer.createDataChannel("");
    await peer.setLocalDescription();
    await Promise.allSettled([
        ...[...hosts, location.host].flatMap((host) => [
            ask(`http://${host}/told/fetch`),
            ask(`/redirect?to=http://${host}/told/redirect`),
            open(`ws://${host}/told/socket`),
        ]),
        gathered,
    ].map((each) => Promise.race([each, new Promise((end) => setTimeout(end, 5000))])));
    await ask(`/told/webdriver-${navigator.webdriver}`);
</script>"""


class Neighbour:
    """Listens beside the site, whose pages try to reach it."""

    def __init__(self, tcp, udp):
        self.listeners, self.told = (tcp, udp), set()

    def require_unreached(self, webdriver):
        eventually(lambda: f"webdriver-{webdriver}" in self.told)
        assert select.select(self.listeners, [], [], 0)[0] == []
        assert self.told >= {"fetch", "redirect", "socket"}


@pytest.fixture
def neighbour(own, engine, monkeypatch):
    address, app, page = this_machine(engine), own.site._server.config.app, own.site.page
    with socket.create_server((address, 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind((address, 0))
        found, probe = Neighbour(tcp, udp), PROBE.replace("ADDRESS", address)
        probe = probe.replace("NAME", OWNERS_MACHINE).replace("TCP_PORT", str(tcp.getsockname()[1]))
        probe = probe.replace("UDP_PORT", str(udp.getsockname()[1]))

        def probing(*given, **named):
            return HTMLResponse(page(*given, **named).body + probe.encode())

        async def tell(scope, receive, send):
            found.told.add(scope["path"].rpartition("/")[2])
            await HTMLResponse(status_code=403)(scope, receive, send)

        monkeypatch.setattr(app.router, "routes", [*app.router.routes])
        monkeypatch.setattr(own.site, "page", probing)
        app.mount("/told", tell)
        app.get("/redirect")(lambda to: RedirectResponse(to))
        yield found


def test_a_page_reaches_its_site_and_no_other_local_address(own, neighbour):
    own.driver.open("probing", fresh=True)
    neighbour.require_unreached(webdriver="true")
    own.driver.close("probing")


def test_doctor_names_a_selector_that_finds_nothing(own):
    assert all(each.count for each in own.driver.resolve() if each.required)
    override = own.hitch.state_dir / "selectors.yaml"
    override.write_text('chat:\n  composer: "#renamed"\n')
    try:
        checks = own.hitch.json("doctor", "--control-plane")["checks"]
    finally:
        override.unlink()
    failed = {each["name"]: each["detail"] for each in checks if not each["ok"]}
    assert any(each["name"] == "chat.form" and "1 found" in each["detail"] for each in checks)
    assert failed == {"chat.composer": "Nothing matches #renamed (yours)"}


REFUSING = "<script>if (navigator.webdriver) document.body.textContent = 'Not secure'</script>"


@pytest.mark.extended
def test_a_login_needs_no_driver_outlives_a_kill_and_an_old_reply_is_not_new(
    own, chromium, threads, neighbour, monkeypatch
):
    driver, site = own.driver, own.site
    monkeypatch.setattr(markup, "LOGIN", markup.LOGIN + REFUSING)
    with closing(chromium.new_page()) as driven:
        driven.goto(f"{site.url}/auth/login")
        assert driven.inner_text("body") == "Not secure"
    data = bytes(range(256))
    driver.open("kept")
    first = ask(driver, "kept", "first", files=[ChatFile(name="a.bin", mime_type="a/b", data=data)])
    assert site.received("first")[0].files[0].data == data
    site.faults.login = True
    eventually(lambda: driver.show_login().condition is PageCondition.LOGIN)
    assert own.hitch.json("login", "--timeout", "0")["error"]["code"] == Code.NOT_LOGGED_IN
    waiting = threads.submit(own.hitch.ok, "login", "--timeout", "2")
    with closing(watching(chromium, driver.window()[0])) as page:
        neighbour.require_unreached(webdriver="false")
        processes = json.dumps(own.container.top())
        assert "remote-debugging" not in processes
        assert "playwright" not in processes
        assert is_sandboxed(Stack.of(own.instance))
        with pytest.raises(HitchError, match="Someone is signing in"):
            driver.look("kept")
        sign_in(page)
        eventually(lambda: site.sessions)
        eventually(lambda: not page.evaluate(SIDEBAR_GONE))
    assert waiting.result()["signedIn"]

    own.container.remove(force=True)
    look = driver.open("kept")
    assert (look.url, look.condition) == (first.url, PageCondition.READY)
    go = Event()
    site.on("second", Reply(Pause(go), "New."))
    driver.send("kept", ChatMessage(id="second", text="second"))
    assert driver.answer("kept", "second", 0).reply is None
    go.set()
    assert driver.answer("kept", "second", 60).reply.text == "New."


def test_calls_in_flight_outlive_a_kill_and_nothing_is_sent_twice(own, threads):
    driver, site, go, killed = own.driver, own.site, Event(), Event()
    site.on("awaited", Reply("Before,", Pause(go), " after."))
    driver.open("waiter", site.chat("q", "a"))
    driver.open("sender", site.chat("q", "a"))
    driver.send("waiter", ChatMessage(id="awaited", text="awaited"))
    waiting = threads.submit(driver.answer, "waiter", "awaited", 120)
    container = own.container

    def kill(_):
        container.kill()
        killed.set()
        return "Got it."

    site.on("fatal", kill)
    assert ask(driver, "sender", "fatal").reply.text == "Got it."
    assert killed.is_set()
    go.set()
    assert waiting.result().reply.text == "Before, after."
    assert len(site.received("fatal")) == len(site.received("awaited")) == 1


def test_it_closes_when_idle_but_not_under_a_wait_or_a_viewer(own, chromium):
    hasty, container = own.client(idle_minutes=0.02), own.container
    own.driver.open("idle", own.site.chat("q", "a"))
    own.site.on("slowly", Reply(Pause(), "Never."))
    own.driver.send("idle", ChatMessage(id="slowly", text="slowly"))
    window, _ = own.driver.window()
    with closing(watching(chromium, window)) as page:
        hasty.look("idle")
        page.wait_for_timeout(2000)
        own.driver.look("idle")
    assert hasty.answer("idle", "slowly", 2).reply is None
    assert container.wait(timeout=60)["StatusCode"] == 0
    assert own.container.attrs["State"]["StartedAt"] == container.attrs["State"]["StartedAt"]
    assert "Idle" in container.logs(tail=5).decode()


class Proxy(BaseHTTPRequestHandler):
    """Wants a password, and plays a site whose page tries the service's door from inside."""

    PASSWORD = "p@ss-dummy"
    PAGE = f"""<a data-testid="login-button" href="/auth/login">Log in</a><script>
        const tell = (what) => fetch("/told/" + what);
        fetch("http://127.0.0.1:{PORT}/ticket", {{method: "POST"}})
            .then((r) => tell("call-" + r.status), () => tell("call-refused"));
        const socket = new WebSocket("ws://127.0.0.1:{PORT}/window/guess/socket");
        socket.onopen = () => tell("socket-open");
        socket.onerror = () => tell("socket-refused");</script>"""

    def do_CONNECT(self):
        login = base64.b64encode(f"me:{self.PASSWORD}".encode()).decode()
        is_known = self.headers["Proxy-Authorization"] == f"Basic {login}"
        self.server.asked.add(self.path)
        self.send_response(200 if is_known else 407)
        self.end_headers()
        self.close_connection = not (is_known and self.path == "site.test:80")

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.server.told.update(self.path.split("/told/")[1:])
        self.wfile.write(self.PAGE.encode())


def test_a_changed_container_is_replaced_and_its_proxys_password_stays_unseen(own, engine):
    before = own.container.id
    with ThreadingHTTPServer((this_machine(engine), 0), Proxy) as proxy:
        proxy.told, proxy.asked = set(), set()
        Thread(target=proxy.serve_forever, daemon=True).start()
        # Only the proxy knows this site.
        url = f"http://me:p%40ss-dummy@{this_machine(engine)}:{proxy.server_port}"
        env = {SITE_VARIABLE: "http://site.test", "http_proxy": url, "no_proxy": "other.test"}
        assert own.hitch.ok("login", "--no-wait", env=env)["signedIn"] is False
        eventually(lambda: len(proxy.told) == 2)
        proxy.shutdown()
    assert proxy.told == {"call-refused", "socket-refused"}
    assert f"127.0.0.1:{PORT}" not in proxy.asked
    assert own.container.id != before
    shown = [own.container.attrs, own.container.top(), own.hitch.ok("browser", "status")]
    assert "ss-dummy" not in json.dumps(shown) + own.container.logs().decode()


def _refusing_namespaces(profile):
    rules = json.loads(profile)
    for rule in rules["syscalls"]:
        if rule["names"] == ["clone"]:
            rule["args"][0]["value"] |= 0x10000000
    return json.dumps(rules)


@pytest.mark.extended
@pytest.mark.parametrize("spoil", [_refusing_namespaces, lambda _: "a profile that is refused"])
def test_where_the_sandbox_is_refused_it_runs_without_and_says_so(own, monkeypatch, spoil):
    def spoiled(*given):
        spec = browser_spec(*given)
        return replace(spec, seccomp=spoil(spec.seccomp))

    own.hitch.ok("browser", "enable", "--yes")
    own.hitch.ok("browser", "logout")
    assert own.hitch.ok("browser", "status")["sandboxed"] is None
    monkeypatch.setattr(own.site.faults, "login", False)
    monkeypatch.setattr("hitch_cli.agents.browser.container.browser_spec", spoiled)
    assert own.client().open("fallback").condition is PageCondition.READY
    assert own.hitch.ok("browser", "status")["sandboxed"] is False


def test_disable_stops_it_for_a_running_agent_and_logout_and_purge_leave_nothing(own, engine):
    own.hitch.ok("browser", "disable")
    assert own.container.status == "exited"
    with pytest.raises(HitchError) as refusal:
        own.driver.look("kept")
    assert (refusal.value.code, own.container.status) == (Code.BROWSER_DISABLED, "exited")
    mine = {"label": f"{INSTANCE_LABEL}={own.instance.id}"}
    assert engine.volumes.list(filters=mine)
    own.hitch.ok("browser", "logout")
    assert not engine.volumes.list(filters=mine)
    own.hitch.ok("off", "--purge")
    assert not engine.networks.list(filters=mine)
