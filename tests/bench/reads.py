"""Reading, searching and git, beside an empty call and beside rg and git as a user runs them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from threading import Event

from bench.rows import within
from bench.timing import interleaved
from support.trees import git

PAGE = "django/urls/resolvers.py"
EDITED = ("django/db/models/query.py", "django/db/models/base.py", "django/urls/base.py")
RARE, COMMON, FIRST = "get_random_secret_key", "import", 200
EMPTY = "an empty call"
# For the same answer: hitch searches hidden files too.
RG = ("rg", "--no-config", "--line-number", "--smart-case", "--hidden", "--glob=!.git", "-F")


def measure(stage):
    with being_edited(stage.django) as root, stage.serving(root) as (hitch, client):
        yield from pages(client)
        yield from searches(client, root, "Django", rounds=25)
        yield from changes(client, root)
        yield from neighbours(client, hitch.connect())


def growth(stage):
    with stage.serving(stage.large) as (_, client):
        yield from searches(client, stage.large, "ten of Django", rounds=5, has_target=False)


@contextmanager
def being_edited(root):
    """A clean tree would flatter hitch, which asks git less about tracked, unchanged files."""
    for name in EDITED:
        with (root / name).open("a") as file:
            file.write("# An edit.\n")
    (root / "notes.txt").write_text("Not tracked.\n")
    try:
        yield root
    finally:
        (root / "notes.txt").unlink()
        git(root, "checkout", "--", *EDITED)


def sampled(client, rounds, *works):
    """A sample for each of `works`, and one of the cheapest call that there is."""
    works = (*works, lambda: client("list_workspaces"))
    interleaved(2, *works)
    return interleaved(rounds, *works)


def pages(client):
    def read():
        assert client("read_file", path=PAGE)["endLine"] == 400

    def listed():
        assert len(client("list_directory", depth=3)["entries"]) == 200

    ours, empty = sampled(client, 200, read)
    yield within("`read_file`, 400 lines", ours, EMPTY, empty, 1.5)
    ours, empty = sampled(client, 50, listed)
    yield within("`list_directory`, depth 3 on Django", ours, EMPTY, empty, 6)


def searches(client, root, name, rounds, has_target=True):
    expected = len(rg(root, RARE))

    def few():
        assert client("search_workspace", query=RARE, limit=FIRST)["matchCount"] == expected

    def many():
        # A reply may be full a little before the limit.
        assert client("search_workspace", query=COMMON, limit=FIRST)["truncated"]

    ours, plain, empty = sampled(client, rounds, few, lambda: rg(root, RARE))
    times = 1.15 if has_target else None
    yield within(f"Search with {expected} hits, {name}", ours, "`rg`", plain, times, empty)
    ours, plain, empty = sampled(client, 60, many, lambda: rg(root, COMMON, FIRST))
    work, times = f"Search, the first {FIRST} hits, {name}", 2 if has_target else None
    yield within(work, ours, "`rg`, stopped there", plain, times, empty)


def rg(root, query, limit=None):
    with subprocess.Popen([*RG, query, "."], cwd=root, stdout=subprocess.PIPE) as process:
        lines = list(islice(process.stdout, limit))
        process.kill()
    return lines


def changes(client, root):
    def status():
        assert len(client("git_status")["unstaged"]) == len(EDITED)

    def diff():
        assert client("git_diff")["diff"].count("+# An edit.") == len(EDITED)

    def plain(*words):
        return lambda: subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)

    for verb, work, times in (("status", status, 1.3), ("diff", diff, 1.15)):
        ours, theirs, empty = sampled(client, 30, work, plain(verb))
        yield within(f"`git_{verb}`, 3 edits", ours, f"`git {verb}`", theirs, times, empty)


def neighbours(client, other):
    """Both keep a core busy, so a read may be slower. It must not wait for their end."""

    def read():
        client("read_file", path=PAGE)

    def command():
        assert other.sh("timeout 2 sh -c 'while :; do :; done'")["exitCode"] == 124

    def search():
        assert not other("search_workspace", query=r"(\w+\W+){12}\d{9}q", regex=True)["truncated"]

    (alone,) = interleaved(100, read)
    for name, slow in (("command", command), ("search", search)):
        with repeated(slow):
            (beside,) = interleaved(300, read)
        work = f"`read_file` during another client's slow {name}"
        yield within(work, beside, "alone", alone, 3)


@contextmanager
def repeated(work):
    is_over = Event()

    def repeat():
        while not is_over.is_set():
            work()

    with ThreadPoolExecutor() as threads:
        running = threads.submit(repeat)
        try:
            # Until it is well under way.
            is_over.wait(0.2)
            yield
        finally:
            is_over.set()
        running.result()
