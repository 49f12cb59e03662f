"""A model starts a dev server, and uses its pages in a real browser."""

import base64
import re
import socket
import struct
import zlib
from pathlib import Path
from urllib.parse import quote

import pytest

from support import shop
from support.appliance import eventually
from support.client import Calls

ORIGIN = "http://localhost:8000"
RUNTIME = "io.containerd.runc.v2"
LOOKING = ("browser_snapshot", "browser_find", "browser_screenshot")


class Browser(Calls):
    def __init__(self, client):
        self.client = client

    def outcome(self, name, /, **arguments):
        door = "read_capability" if name in LOOKING else "call_capability"
        return self.client.outcome(door, name=name, arguments=arguments)

    def go(self, url):
        return self("browser_session", action="navigate", url=url)

    def ref(self, query, role):
        (line,) = self("browser_find", query=query, role=role)["matches"]
        return re.search(r"\[(e[\d.]+)\]", line)[1]


@pytest.fixture(scope="module")
def served(serve):
    return serve(f"{{toolsets: [preview], sandbox: {{runtime: {RUNTIME}}}}}")


@pytest.fixture(scope="module")
def project(served):
    return served.project({"shop.py": Path(shop.__file__).read_text()})


@pytest.fixture(scope="module")
def job(project):
    """Its shell runs what the tests write to it."""
    script = "python3 shop.py 8000 & bash"
    return project.sh(script, wait_ms=0, timeout_ms=600_000)["jobId"]


@pytest.fixture(scope="module")
def browser(served, job):
    browser = Browser(served.client)
    first = browser("browser_session", action="start", url=f"{ORIGIN}/")
    assert (first["title"], first["httpStatus"]) == ("Shop", 200)
    return browser


def output(served, job):
    return served.client("read_job", job_id=job, wait_ms=0)["stdout"]


def test_a_page_is_clicked_and_typed_through_and_seen(served, browser):
    assert "Online" in browser.go(f"{ORIGIN}/")["snapshot"]
    counting = {"action": "click", "ref": browser.ref("count", "button")}
    browser("browser_act", steps=[counting, {"action": "wait", "text": "12 in stock"}])
    name = browser.ref("name", "textbox")
    browser("browser_act", action="type", ref=name, text="Zoë")
    browser("browser_act", action="select", ref=browser.ref("fruit", "combobox"), text="Pear")

    passage = {"name": "browser_screenshot"}
    _, image = served.client.rpc("tools/call", name="read_capability", arguments=passage)["content"]
    png = base64.b64decode(image["data"])
    assert (image["mimeType"], png[:8]) == ("image/png", b"\x89PNG\r\n\x1a\n")
    assert struct.unpack_from(">II", png, 16) == (1280, 800)
    assert len(set(zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :][:4000]))) > 9

    ordered = browser("browser_act", action="press", ref=name, key="Enter")
    assert '"One Pear for Zoë"' in ordered["snapshot"]
    assert browser.error("browser_act", action="click", ref=name)["error"] == "NOT_FOUND"


def test_only_the_jobs_own_listener_is_reached(served, project, browser, job):
    def reaching(origin):
        """The problems of a fetch, an image and a navigation."""
        html = f"""<body><img src="{origin}/by-image" onerror="this.after('no image')"><script>
        fetch('{origin}/by-fetch', {{mode: 'no-cors'}}).catch(String).then(() =>
        document.body.append('fetched'))</script><a href="{origin}/by-link">Leave</a>"""
        waits = [{"action": "wait", "text": text} for text in ("no image", "fetched")]
        replies = [browser.go(f"{ORIGIN}/page?html={quote(html)}")]
        leaving = {"action": "click", "ref": browser.ref("Leave", "link")}
        replies.append(browser("browser_act", steps=[*waits, leaving]))
        told = " ".join(problem for each in replies for problem in each.get("problems", ()))
        return set(re.findall(r"net::\w+: GET \S+/by-(\w+)", told))

    ways = {"image", "fetch", "link"}
    assert reaching(ORIGIN) == set()
    assert set(re.findall(r"^/by-(\w+)", output(served, job), re.M)) == ways

    network = served.hitch.engine.networks.get(f"hitch-{served.hitch.id}-net")
    gateway = network.attrs["IPAM"]["Config"][0]["Gateway"]
    for address in ("127.0.0.1", gateway):
        with socket.create_server((address, 0)) as listener:
            assert reaching(f"http://{address}:{listener.getsockname()[1]}") == ways
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()

    other = project.started("python3 shop.py 8001", timeout_ms=600_000)
    assert reaching("http://localhost:8001") == ways
    assert output(served, other) == "listening\n"
    assert other in browser.error("browser_session", action="start", url=ORIGIN)["hint"]
    served.client("control_job", job_id=other, action="stop")


def test_no_file_is_shown(browser):
    url = "file:///etc/os-release"
    assert browser.error("browser_session", action="navigate", url=url)["error"] == "INVALID_URL"
    sent = browser.error("browser_session", action="navigate", url=f"{ORIGIN}/?to={url}")
    assert "ERR_UNSAFE_REDIRECT" in sent["message"]
    browser.go(f"{ORIGIN}/page?html={quote(f'<a href={url}>Open</a>')}")
    after = browser("browser_act", action="click", ref=browser.ref("Open", "link"))
    assert after["url"].startswith(ORIGIN)


def test_the_container_has_the_jobs_loopback_and_offers_it_nothing(served, browser, job):
    script = "cat /proc/net/{tcp,tcp6,udp,udp6,unix}; echo in $(ls /hitch/io) end\n"
    served.client("control_job", job_id=job, action="write", input=script)
    found = eventually(lambda: re.search(r"(?s)(.*)in (.*) end", output(served, job)))
    sockets, fifos = found.groups()
    # Only the shop listens. Chromium's abstract sockets are connected pairs, which nobody can join.
    assert re.findall(r"(\w+:\w+) 0+:0000 0[A7] ", sockets) == ["0100007F:1F40"]
    assert set(re.findall(r" (\w\w) +\d+ @", sockets)) <= {"03"}
    assert "orders" not in fifos

    (container,) = served.hitch.containers("preview")
    given = container.attrs["HostConfig"]
    (sandbox,) = served.hitch.sandboxes_running("shop.py 8000")
    assert given["NetworkMode"] == f"container:{sandbox}"
    assert (given["Runtime"], given["PidMode"]) == (RUNTIME, "")
    mounts = {each["Destination"]: each["RW"] for each in container.attrs["Mounts"]}
    fifos = {"/hitch/io/answers": True, "/hitch/io/orders": True}
    assert mounts == {"/hitch/io": False, "/etc/hosts": False} | fifos
    assert container.exec_run("ls /hitch/io").output.split() == [b"answers", b"orders"]
    assert served.hitch.ok("status")["previews"] == 1


def test_a_session_is_its_clients_and_acts_only_where_commands_may_run(
    served, project, browser, job
):
    session = browser("browser_snapshot")["sessionId"]
    stranger = Browser(served.hitch.connect())
    assert stranger.error("browser_snapshot", session_id=session)["error"] == "NOT_FOUND"
    for named in ({}, {"job_id": job}):
        refusal = stranger.error("browser_session", action="start", url=f"{ORIGIN}/", **named)
        assert refusal["error"] == "NOT_FOUND"
    (project / ".c2c.json").write_text('{"chatgptMode": "readonly"}')
    try:
        assert browser.error("browser_act", action="press", key="a")["error"] == "MODE_DISABLED"
        assert browser("browser_snapshot")["sessionId"] == session
    finally:
        (project / ".c2c.json").unlink()


def test_the_container_goes_with_its_session_its_job_and_the_bridge(served, project, browser, job):
    def is_gone():
        return served.hitch.containers("preview") == []

    def start():
        browser("browser_session", action="start", url=ORIGIN)
        assert not is_gone()

    assert browser("browser_session", action="close")["closed"]
    eventually(is_gone)
    start()
    served.client("control_job", job_id=job, action="stop")
    eventually(is_gone)
    assert browser.error("browser_snapshot")["error"] == "NOT_FOUND"
    late = browser.error("browser_session", action="start", url=ORIGIN, job_id=job)
    assert "has ended" in late["message"]

    project.run("python3", "shop.py", "8000", wait_ms=0, timeout_ms=600_000)
    start()
    served.hitch.containers("bridge")[0].kill()
    eventually(is_gone)
