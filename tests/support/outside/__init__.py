"""An instance that needs no engine, whose browser is the external driver in `driver.py`."""

import json
import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

from hitch_cli.agents.browser import preferences
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance, InstanceConfig
from support.appliance import eventually

# Only ever compared with, never visited.
SITE = "http://127.0.0.1:9"


class Rig:
    def __init__(self, folder, root):
        self.root = root
        self.home = folder / "home"
        self.browser = folder / "a browser"
        self.instance = Instance(self.home / "state")
        for each in (self.home, self.browser, self.instance.folder):
            each.mkdir()
        self.configure()
        preferences.save_consent(self.instance, preferences.BrowserConsent(enabled=True))
        script = Path(__file__).with_name("driver.py")
        self.command = shlex.join([sys.executable, "-IS", str(script), str(self.browser)])
        self.variables = {
            "HOME": str(self.home),
            "HITCH_STATE_DIR": str(self.instance.folder),
            "HITCH_BROWSER_SITE": SITE,
            "HITCH_BROWSER_DRIVER": self.command,
            "HITCH_BROWSER_DRIVER_POLL_MS": "1",
        }
        self.environment = os.environ | self.variables

    def configure(self, policy="extends: write-exec", *more_roots):
        (file := self.home / "policy.yaml").write_text(policy)
        roots = tuple(map(str, (self.root, *more_roots)))
        self.instance.save(InstanceConfig(roots=roots, policy=str(file)))

    def after(self, action, source):
        file = self.browser / f"{action}.py"
        file.write_text(source) if source else file.unlink()

    def hold(self, is_held=True):
        (self.browser / "hold").touch() if is_held else (self.browser / "hold").unlink()

    def count(self, action):
        log = self.browser / "actions"
        return log.read_text().split().count(action) if log.exists() else 0

    def turns(self):
        chats = sorted(self.browser.glob("chat-*"))
        return [turn for chat in chats for turn in json.loads(chat.read_text())]


def has_worker(state, run_id):
    with locks.try_hold(state / "gpt" / run_id / "lock") as lock:
        return lock is None


def kill_worker(state, run_id):
    """The one process that holds this run's own log open."""
    log = str((state / "gpt" / run_id / "log").resolve())
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "fd/1") == log:
                os.kill(int(process.name), signal.SIGKILL)
    eventually(lambda: not has_worker(state, run_id))
