"""What the parts share. Each piece is made when a part first asks for it."""

import subprocess
import time
from contextlib import contextmanager
from functools import cached_property
from itertools import count

from bench import trees
from support.appliance import Hitch, eventually

IDLE_SECONDS = 0.5
# The share of one core below which a service counts as idle.
IDLE_SHARE = 0.1


def wait_until_idle(hitch):
    """Waits for the work that follows a start or a first command, which would slow both sides."""
    services = [*hitch.containers("bridge"), *hitch.containers("launcher")]

    def count_cpu_seconds():
        stats = (each.stats(stream=False, one_shot=True) for each in services)
        return sum(each["cpu_stats"]["cpu_usage"]["total_usage"] for each in stats) / 10**9

    def is_idle():
        before = count_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return count_cpu_seconds() - before < IDLE_SECONDS * IDLE_SHARE

    eventually(is_idle, 180)


class Stage:
    def __init__(self, engine, folder):
        self.engine = engine
        self.folder = folder
        self._numbers = count()

    @cached_property
    def small(self):
        return trees.small(self.folder / "small")

    @cached_property
    def django(self):
        return trees.django(self.folder / "django")

    @cached_property
    def large(self):
        return trees.large()

    @cached_property
    def image(self):
        """The sandbox's, which every baseline and peer runs too."""
        with self.instance() as hitch:
            return hitch.ok("images", "build")["images"]["sandbox"]

    @contextmanager
    def instance(self):
        """One that is not up yet."""
        hitch = Hitch(self.folder / f"hitch{next(self._numbers)}", self.engine)
        try:
            yield hitch
        finally:
            hitch.purge()

    @contextmanager
    def serving(self, root):
        """An instance with the default policy on `root`, once it is idle, and a paired client."""
        with self.instance() as hitch:
            hitch.up(root)
            client = hitch.connect()
            wait_until_idle(hitch)
            yield hitch, client

    def docker_run(self, root, *command):
        """The baseline: a plain container with `root` mounted."""
        options = ["--rm", "--network=none", "-v", f"{root}:/workspace", "-w", "/workspace"]
        subprocess.run(
            ["docker", "run", *options, self.image, *command], check=True, capture_output=True
        )
