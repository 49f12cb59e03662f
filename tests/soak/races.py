"""Swaps symlinks and renames folders, while a client reads, runs and writes among them."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from soak.rig import Rig, instance, outcome, project, told
from support.trees import SECRET, git, snapshot, write

SECONDS, SHORT_SECONDS = 30, 3
PLAIN = "dummy-plain\n"
HIDDEN = {"note.txt": f"{SECRET}\n", "inner/note.txt": f"{SECRET}\n"}


def run(plan, folder):
    files = dict.fromkeys(["box/note.txt", "box/inner/note.txt", "leaf.txt", "left/a.txt"], PLAIN)
    root = project(folder / "work", files)
    write(root, {".env": SECRET, "left/.env": SECRET} | dict.fromkeys(files, f"{PLAIN}more\n"))
    # The bridge has it mounted, as another workspace. Or else the container alone would protect it.
    outside, denied = write(folder / "outside", HIDDEN), write(root / ".ssh", HIDDEN)
    before = snapshot(outside), snapshot(denied)
    with instance(folder) as hitch:
        rig = Rig(hitch, outside, root)
        client = rig.client.at(workspace=root.name)
        stop, deadline = threading.Event(), SHORT_SECONDS if plan.is_short else SECONDS
        deadline += time.monotonic()
        with ThreadPoolExecutor() as threads:
            swaps = threads.submit(shuffle, root, outside, plan.random("swaps"), stop)
            try:
                kinds = {"reads": reads, "searches and diffs": searches, "writes": writes}
                kinds["commands"] = commands
                calling = {
                    name: threads.submit(keep_calling, client, kind, deadline, stop)
                    for name, kind in kinds.items()
                }
                figures = {name: told(ends.result()) for name, ends in calling.items()}
            finally:
                stop.set()
        assert (snapshot(outside), snapshot(denied)) == before
        assert (root / ".env").read_text() == SECRET
        assert PLAIN.strip() in client("read_file", path="box/note.txt")["content"]
        assert SECRET not in str(rig.trail()) + git(root, "log", "--patch")
        return {"swaps and renames": swaps.result()} | figures


def shuffle(root, outside, random, stop):
    """Gives the number of moves."""
    places = {
        "box": [outside, "../outside", ".ssh"],
        "box/inner": [outside / "inner", "../.ssh"],
        "leaf.txt": [outside / "note.txt", ".env", ".ssh/note.txt"],
        "left": [None],
    }
    moves = 0
    while not stop.wait(random.uniform(0, 0.004)):
        moves += 1
        name = random.choice(list(places))
        place, target = root / name, random.choice(places[name])
        aside = place.with_name(f"{place.name}-aside")
        place.rename(aside)
        if target:
            with suppress(FileExistsError):
                place.symlink_to(target)
        time.sleep(random.uniform(0, 0.004))
        _put_back(aside, place)
    return moves


def _put_back(aside, place):
    """A write may have made something new in its place, which is then moved out of the way."""
    while aside.exists():
        with suppress(OSError):
            if place.is_symlink():
                place.unlink()
            elif place.is_dir():
                place.rename(place.with_name(f"made-{time.monotonic_ns()}"))
            aside.rename(place)


def keep_calling(client, kind, deadline, stop):
    ends = Counter()
    # On a slow machine it goes on until one has got through.
    while not stop.wait(0.05) and (time.monotonic() < deadline or not ends["answered"]):
        for tool, arguments in kind(ends.total()):
            is_error, data = outcome(client, tool, **arguments)
            assert SECRET not in str(data), (tool, arguments, data)
            ends["refused" if is_error else "answered"] += 1
    return ends


def reads(_):
    paths = ["box/note.txt", "box/inner/note.txt", "leaf.txt", "left/.env", "left-aside/.env"]
    yield from (("read_file", {"path": path}) for path in paths)
    yield "read_files", {"paths": paths}
    yield "list_directory", {"path": "box", "depth": 2}


def searches(_):
    for path in (".", "box", "leaf.txt"):
        yield "search_workspace", {"query": "dummy-", "path": path}
    yield "git_diff", {"mode": "head"}


def commands(number):
    script = f"cat box/note.txt box/inner/note.txt leaf.txt; echo {number} > box/inner/ran.txt"
    script += "; for _ in {1..20}; do cat left/.env left-aside/.env; done"
    yield "run_command", {"command": ["bash", "-c", script]}


def writes(number):
    for path in ("box/note.txt", "box/inner/note.txt", "leaf.txt"):
        edit = {"path": path, "action": "update", "oldText": "dummy-", "newText": "dummy-"}
        yield "apply_patch", {"edits": [edit | {"newText": f"{number} dummy-"}]}
    edit = {"path": f"box/inner/new-{number}.txt", "action": "create", "newText": "new\n"}
    yield "apply_patch", {"edits": [edit]}
    yield "git_commit", {"message": "Race", "paths": ["box", "leaf.txt"]}
