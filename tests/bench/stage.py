"""What the parts share. Each piece is made when a part first asks for it."""

import subprocess
from contextlib import contextmanager
from functools import cached_property
from itertools import count

from bench import trees
from support.appliance import Hitch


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
        """An instance with the default policy on `root`, and a client that has paired with it."""
        with self.instance() as hitch:
            hitch.up(root)
            yield hitch, hitch.connect()

    def docker_run(self, root, *command):
        """The baseline: a plain container with `root` mounted."""
        options = ["--rm", "--network=none", "-v", f"{root}:/workspace", "-w", "/workspace"]
        subprocess.run(
            ["docker", "run", *options, self.image, *command], check=True, capture_output=True
        )
