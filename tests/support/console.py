"""The admin API and the console, served from this process with a fake sandbox back end."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import uvicorn
from playwright.sync_api import expect

from hitch.bridge.admin import app
from hitch.bridge.connection import LastSeenStore
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.common.credentials import hash_secret
from hitch.common.local_http import request_local
from hitch_cli.deploy.admin_api import AdminClient
from sandbox.fake_backend import FakeBackend
from support import local
from support.approving import ClientAndOwner
from support.plain_sandbox import wait_until

PUBLIC = "https://hitch.example"
# The page waits a tenth as long as usual between refreshes.
FAST = """const wait = setTimeout;
window.setTimeout = (work, ms) => wait(work, ms === 1000 ? 100 : ms);"""

expect.set_options(timeout=60_000)


class ConsoleBridge:
    def __init__(self, folder, root, policy, tunnel, port, tools):
        self.root, self.tools = root, tools
        if tools:
            self.authority = Authority(tools.folder / "state")
        else:
            parties = ClientAndOwner(folder / "state", root, policy)
            self.tools, self.authority = parties.tools, parties.authority
            self.backend = FakeBackend(folder / "backend")
            self.backend.serve(parties.tools)
        update = {"owner_token_sha256": hash_secret("owner"), "tunnel": tunnel}
        settings = self.tools.services.settings.model_copy(update=update)
        self.services = replace(self.tools.services, settings=settings)
        self.addresses = BridgeAddresses(settings.local_url, PUBLIC if tunnel else None)
        self.last_seen = LastSeenStore(tools.folder / "state" if tools else folder / "state")
        self.is_tunnel_ready = self.is_launcher_up = True
        cloudflared = SimpleNamespace(is_ready=lambda: self.is_tunnel_ready)
        self.app = app.create_admin_app(
            self.services, self.authority, self.addresses, self.last_seen, cloudflared
        )
        self.owner, self.loop = AdminClient(port, "owner"), asyncio.new_event_loop()

    def wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def link(self):
        ticket = self.owner.post("console")["ticket"]
        return f"http://127.0.0.1:{self.owner.port}/console/#ticket={ticket}"

    def ask_for_session(self, method, secret):
        reply = request_local(self.owner.port, method, "/console/session", seconds=60, token=secret)
        return json.loads(reply[1])

    def open_session(self):
        ticket = self.owner.post("console")["ticket"]
        return AdminClient(self.owner.port, self.ask_for_session("POST", ticket)["session"])

    def run(self, name, program, **arguments):
        """Runs a function as the command `name`. See `FakeBackend`."""
        self.backend.programs[name.split()[0]] = program
        return self.tools("run_command", command=name.split(), **arguments)

    def approve(self, approval_id):
        digest = self.owner.get(f"approvals/{approval_id}")["digest"]
        return self.owner.post(f"approvals/{approval_id}/approve", digest=digest)

    @contextmanager
    def hung(self):
        """Blocks the event loop, so that requests are neither answered nor refused."""
        released = threading.Event()
        self.loop.call_soon_threadsafe(released.wait)
        try:
            yield
        finally:
            released.set()


@contextmanager
def serving_console(folder, root, policy, tunnel=None, tools=None):
    """`tools` are `PlainSandboxTools`, for a test that needs real commands."""
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        bridge = ConsoleBridge(folder, root, policy, tunnel, listener.getsockname()[1], tools)
        # Calls run on the server's loop, since Playwright has one running in the test's thread.
        patch.setattr(local, "asyncio", SimpleNamespace(run=bridge.wait_for))
        patch.setattr(app, "is_launcher_answering", lambda: bridge.is_launcher_up)
        config = uvicorn.Config(
            bridge.app, log_config=None, lifespan="off", timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)

        def serve():
            with asyncio.Runner(loop_factory=lambda: bridge.loop) as runner:
                runner.run(server.serve([listener]))

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield bridge
        finally:
            for job in bridge.services.jobs.running():
                bridge.services.commands.stop(job)
            server.should_exit = True
            thread.join()


@contextmanager
def open_console(chromium, bridge):
    """Yields the page, signed in. An error in its scripts fails the test."""
    with chromium.new_context() as context:
        context.add_init_script(FAST)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(bridge.link())
        expect(page.get_by_role("switch")).to_be_visible()
        yield page
    assert not faults


def go(page, place):
    page.evaluate("place => location.hash = place", place)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def changing(files, exit_code=0):
    """Returns a program that writes `files`, and deletes those that are None."""

    def program(process):
        process.files.update(files)
        for path in (path for path, data in files.items() if data is None):
            del process.files[path]
        return exit_code

    return program
