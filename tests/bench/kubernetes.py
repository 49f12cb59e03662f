"""Commands in pods. Run it as `scripts/cluster scripts/bench kubernetes`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from bench.commands import run
from bench.projects import DJANGO_FILE, SMALL_FILE, EditedFile
from bench.rows import Row, faster
from bench.stage import wait_until_idle
from bench.timing import Sample, timed
from support.appliance import eventually
from support.on_cluster import OnCluster

ROUNDS = 7
CLIENTS = 30


@contextmanager
def serving(stage, root, policy):
    hitch = OnCluster(stage.folder / f"cluster-{time.monotonic_ns()}", stage.engine)
    try:
        hitch.up(root, policy=policy)
        yield hitch
    finally:
        hitch.purge()


def wait_until_filled(hitch, count):
    """Waits until the used pods are gone, and `count` others hold the project."""

    def is_filled(pod):
        words = ("exec", pod["metadata"]["name"], "-c", "agent", "--", "cat", "/proc/1/stat")
        return "deletionTimestamp" not in pod["metadata"] and hitch.kubectl(*words, check=False)

    def is_quiet():
        before = hitch.link.bytes_sent, hitch.link.bytes_received
        time.sleep(2)
        return hitch.link.bytes_sent + hitch.link.bytes_received - sum(before) < 1000

    eventually(lambda: len(pods := hitch.pods()) == count and all(map(is_filled, pods)), 900)
    eventually(is_quiet, 600)
    wait_until_idle(hitch)
    time.sleep(3)  # The agent copies the files once it has them all.


def start_plain_pod(hitch):
    """The baseline: one container of the same image, with no files, until it is ready."""
    image = json.loads((hitch.state_dir / "cluster/access.json").read_text())["sandboxImage"]
    name, kubectl = f"plain-{time.monotonic_ns()}", hitch.cluster.kubectl
    words = ("run", name, f"--image={image}", "--restart=Never", "--command", "--", "sleep", "60")
    seconds = timed(
        lambda: (kubectl(*words), kubectl("wait", "--for=condition=Ready", "pod", name))
    )
    kubectl("delete", "pod", name, "--grace-period=1")
    return seconds


def measure(stage):
    sent = {}
    for root, name in ((stage.small, SMALL_FILE), (stage.django, DJANGO_FILE)):
        with serving(stage, root, "sandbox: {waiting: 1}") as hitch, EditedFile(root, name) as file:
            client = hitch.connect()
            run(client, "true")
            wait_until_filled(hitch, 1)
            file.edit()
            before = hitch.link.bytes_sent
            file.check(client)
            sent[root] = hitch.link.bytes_sent - before - (root / name).stat().st_size
            if root == stage.django:
                yield from time_commands(hitch, client)
    small, large = (f"{sent[root] / 1000:.1f} kB" for root in (stage.small, stage.django))
    ratio = sent[stage.django] / sent[stage.small]
    work = "Sent for a command after one edit in Django, beside the file"
    yield Row(
        work, large, f"on 1,000 files: {small}", f"{ratio:.2f} times", "at most 2 times", ratio <= 2
    )
    yield from serve_many(stage)


def time_commands(hitch, client):
    warm, plain, cold, fills = Sample([]), Sample([]), Sample([]), []
    for _ in range(ROUNDS):
        wait_until_filled(hitch, 1)
        plain.seconds.append(start_plain_pod(hitch))
        before = hitch.link.bytes_sent
        warm.seconds.append(timed(partial(run, client, "true")))
        cold.seconds.append(timed(partial(run, client, "true")))
        wait_until_filled(hitch, 1)
        fills.append((hitch.link.bytes_sent - before) / 2)
    yield faster("`true` on Django, in a waiting pod", warm, "starting a plain pod", plain, 20)
    yield faster("The same with no pod waiting", cold, "starting a plain pod", plain)
    yield Row("Sent to fill one pod with Django", f"{min(fills) / 10**6:.0f} MB")


def serve_many(stage):
    """Each client has a grant of its own, and writes a file that only it knows."""
    policy = f"sandbox: {{running: {CLIENTS}, waiting: 3, memory_mb: 512}}"
    with serving(stage, stage.small, policy) as hitch, ThreadPoolExecutor(CLIENTS) as threads:
        clients = [hitch.connect() for _ in range(CLIENTS)]
        wait_until_filled(hitch, 3)
        started = time.monotonic()

        def call(number):
            output = run(clients[number], "sh", "-c", f"echo {number} | tee client{number}")
            file = stage.small / f"client{number}"
            is_right = output == file.read_text() == f"{number}\n"
            file.unlink()
            return is_right, time.monotonic() - started

        right, seconds = zip(*threads.map(call, range(CLIENTS)), strict=True)
        wait_until_filled(hitch, 3)
    result = f"{sum(right)} right; {CLIENTS / max(seconds) * 60:.0f} pods a minute"
    work = f"{CLIENTS} clients at once, on 1,000 files"
    yield Row(work, str(Sample(list(seconds))), "", result, "all right", all(right))
