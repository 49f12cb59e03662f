"""Commands, beside plain containers."""

import shutil
import time
from functools import partial

from bench import trees
from bench.cache import packages
from bench.rows import Row, faster, within
from bench.timing import interleaved, timed

ROUNDS = 15
BURST = 50
# A model takes longer than this over any reply. The pool refills meanwhile, so the engine is idle
# again when the baseline starts.
PAUSE_SECONDS = 0.6
PLAIN = "`docker run --rm`"

SUITE_ROUNDS = 3
SUITE_SECONDS = 10
SUITE_PACKAGES = ("asgiref==3.9.1", "sqlparse==0.5.3")
SUITE_LABELS = "queries forms_tests generic_views migrations"
SUITE = f"PYTHONPATH=.:vendor python tests/runtests.py --parallel=1 {SUITE_LABELS}"


def run(client, *command):
    result = client.finished(client("run_command", command=command))
    assert result["exitCode"] == 0, result


def paced(rounds, ours, *others):
    """A sample of each, after a round that does not count."""
    works = (ours, partial(time.sleep, PAUSE_SECONDS), *others)
    interleaved(1, *works)
    first, _, *rest = interleaved(rounds, *works, between=partial(time.sleep, 0.05))
    return first, *rest


def trivial(stage):
    yield from _trivial(stage, stage.small, "1,000 files", 25)
    yield from _trivial(stage, stage.django, "Django", 10)


def growth(stage):
    yield from _trivial(stage, stage.large, "ten times Django", None, rounds=ROUNDS // 2)


def _trivial(stage, root, name, target, rounds=ROUNDS):
    with stage.serving(root) as (_, client):
        ours, plain = partial(run, client, "true"), partial(stage.docker_run, root, "true")
        first = timed(ours)
        # It is the real thing: the mask is on, and there is a repository.
        run(client, "sh", "-c", "test ! -e .env && git rev-parse HEAD")
        ours, plain = paced(rounds, ours, plain)
    yield faster(f"`true` on {name}", ours, PLAIN, plain, target)
    yield Row(f"The first command on {name}, once", f"{first:.2f} s")


def burst(stage):
    with stage.serving(stage.small) as (_, client):
        works = partial(run, client, "true"), partial(stage.docker_run, stage.small, "true")
        paced(1, *works)
        # Ours goes last, so that its refilling does not slow the baseline.
        (plain,), (ours,) = (interleaved(BURST, work) for work in reversed(works))
    ours_total, plain_total = sum(ours.seconds), sum(plain.seconds)
    yield Row(
        f"{BURST} of `true` back to back",
        f"{ours_total:.1f} s; each {ours}",
        f"{PLAIN}: {plain_total:.1f} s; each {plain}",
        f"{ours_total / plain_total:.2f} times",
        "at most 1 times",
        ours_total <= plain_total,
    )


def suite(stage):
    # A tree each, or the bytecode that the plain container leaves would serve both.
    roots = [trees.django(stage.folder / name) for name in ("suite", "suite-plain")]
    for root in roots:
        shutil.copytree(packages(*SUITE_PACKAGES), root / "vendor")
    with stage.serving(roots[0]) as (_, client):
        ours, _, plain = interleaved(
            SUITE_ROUNDS,
            partial(run, client, "sh", "-c", SUITE),
            partial(time.sleep, PAUSE_SECONDS),
            partial(stage.docker_run, roots[1], "sh", "-c", SUITE),
        )
    brief = f", under {SUITE_SECONDS} s here" if plain.median < SUITE_SECONDS else ""
    yield within(f"Part of Django's test suite{brief}", ours, PLAIN, plain, 1.1)
