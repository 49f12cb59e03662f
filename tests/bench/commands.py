"""Commands, beside plain containers."""

import shutil
import time
from functools import partial

from bench import trees
from bench.cache import packages
from bench.rows import Row, faster, within
from bench.stage import wait_until_idle
from bench.timing import interleaved

ROUNDS = 21
BURST, BURST_TARGET = 50, 2.5
# Fails where a command has run before. It prints the namespace of process 1 and when that process
# started, since the kernel uses a namespace's number again.
IDENTIFY = ("sh", "-c", "mkdir /tmp/used && readlink /proc/1/ns/pid && cut -d' ' -f22 /proc/1/stat")
# A model takes longer than this over any reply. The pool refills meanwhile, so the engine is idle
# again when the baseline starts.
PAUSE_SECONDS = 0.6
# Here the pool has two containers to start for each command.
SERVICE_PAUSE_SECONDS = 1.5
PLAIN = "`docker run --rm`"

SUITE_ROUNDS = 3
SUITE_SECONDS = 10
SUITE_PACKAGES = ("asgiref==3.9.1", "sqlparse==0.5.3")
SUITE_LABELS = "queries forms_tests generic_views migrations"
SUITE = f"PYTHONPATH=.:vendor python tests/runtests.py --parallel=1 {SUITE_LABELS}"


def run(client, *command, **arguments):
    result = client.finished(client("run_command", command=command, **arguments))
    assert result["exitCode"] == 0, result
    return result["stdout"]


def pause():
    time.sleep(PAUSE_SECONDS)


def paced(rounds, ours, *others, pause_seconds=PAUSE_SECONDS):
    """A sample of each, after a round that does not count."""
    works = (ours, partial(time.sleep, pause_seconds), *others)
    interleaved(1, *works)
    first, _, *rest = interleaved(rounds, *works, between=partial(time.sleep, 0.05))
    return first, *rest


def warm(hitch, client):
    """Runs a first command, which shows that secrets are hidden and that there is a repository."""
    run(client, "sh", "-c", "test ! -e .env && git rev-parse HEAD")
    wait_until_idle(hitch)


def trivial(stage):
    for root, name, target in ((stage.small, "1,000 files", 25), (stage.django, "Django", 30)):
        with stage.serving(root) as (hitch, client):
            warm(hitch, client)
            works = partial(run, client, "true"), partial(stage.docker_run, root, "true")
            ours, plain = paced(ROUNDS, *works)
        yield faster(f"`true` on {name}", ours, PLAIN, plain, target)


def service(stage):
    query = ("psql", "-c", "select 1")
    with stage.serving(stage.small) as (hitch, client):
        hitch.ok("env", "build", "--yes", "--service", "postgres", cwd=stage.small)
        warm(hitch, client)
        works = partial(run, client, *query), partial(stage.docker_run, stage.small, "true")
        ours, plain = paced(ROUNDS, *works, pause_seconds=SERVICE_PAUSE_SECONDS)
    yield faster("`psql -c 'select 1'`, with its own PostgreSQL", ours, PLAIN, plain, 3)


def burst(stage):
    identities = []
    with stage.serving(stage.small) as (hitch, client):
        warm(hitch, client)
        stage.docker_run(stage.small, *IDENTIFY)
        # Ours goes last, so that its refilling does not slow the baseline.
        (plain,) = interleaved(BURST, partial(stage.docker_run, stage.small, *IDENTIFY))
        (ours,) = interleaved(BURST, lambda: identities.append(run(client, *IDENTIFY)))
    ours_total, plain_total = sum(ours.seconds), sum(plain.seconds)
    containers = len(set(identities))
    yield Row(
        f"{BURST} commands back to back, in {containers} containers",
        f"{ours_total:.1f} s; each {ours}",
        f"{PLAIN}: {plain_total:.1f} s; each {plain}",
        f"{plain_total / ours_total:.2f} times faster",
        f"{BURST_TARGET} times faster, in {BURST} containers",
        plain_total / ours_total >= BURST_TARGET and containers == BURST,
    )


def suite(stage):
    # A tree each, or the bytecode that the plain container leaves would serve both.
    roots = [trees.django(stage.folder / name) for name in ("suite", "suite-plain")]
    for root in roots:
        shutil.copytree(packages(*SUITE_PACKAGES), root / "vendor")
    with stage.serving(roots[0]) as (hitch, client):
        warm(hitch, client)
        ours, _, plain = interleaved(
            SUITE_ROUNDS,
            partial(run, client, "sh", "-c", SUITE),
            pause,
            partial(stage.docker_run, roots[1], "sh", "-c", SUITE),
        )
    brief = f", under {SUITE_SECONDS} s here" if plain.median < SUITE_SECONDS else ""
    yield within(f"Part of Django's test suite{brief}", ours, PLAIN, plain, 1.05)
