"""History with its shape, dates and tags, which `git describe` needs, and nothing else.

No message, author or earlier file is copied, so the ids are not the real ones.
"""

import os
from collections.abc import Iterator

from hitch.workspace.git.mirror.formats import Objects
from hitch.workspace.git.private import Git
from hitch.workspace.git.summary import SHORT_ID_CHARS

MAX_COMMITS = 10_000
MAX_TAGS = 10_000

_NOBODY = "hitch <stand-in@hitch.invalid>"
_TAG_FIELDS = "%(refname:strip=2) %(objectname) %(*objectname) %(taggerdate:unix)"


def add_commits(git: Git, head: str, tree: str, past: Objects, present: Objects) -> dict[str, str]:
    """Gives each real id's stand-in. HEAD's holds `tree` and goes into `present`."""
    options = (f"--max-count={MAX_COMMITS}", "--date-order", "--reverse")
    listed = git("log", *options, "--date=format:%z", "--format=%H %ct %cd %P", head, "--")
    nothing, stand_ins = past.add("tree", b""), dict[str, str]()
    for line in listed.decode().splitlines():
        real, seconds, zone, *parents = line.split(" ")
        lines = [
            f"tree {tree if real == head else nothing}",
            *(f"parent {stand_ins[parent]}" for parent in parents if parent in stand_ins),
            *(
                f"{role} {_NOBODY} {seconds or 0} {zone or '+0000'}"
                for role in ("author", "committer")
            ),
            f"\nStand-in for {real[:SHORT_ID_CHARS]}; the git_log tool has the real history\n",
        ]
        stand_ins[real] = (present if real == head else past).add(
            "commit", "\n".join(lines).encode()
        )
    return stand_ins


def add_tags(git: Git, stand_ins: dict[str, str], objects: Objects) -> Iterator[tuple[str, str]]:
    """The ref and the id of each tag in that history. An annotated one stays so."""
    options = (f"--count={MAX_TAGS}", "--sort=-creatordate", f"--format={_TAG_FIELDS}")
    for line in git("for-each-ref", *options, "refs/tags").splitlines():
        name, own, peeled, seconds = os.fsdecode(line).split(" ")
        if target := stand_ins.get(peeled or own):
            if peeled:
                tagger = f"{_NOBODY} {seconds or 0} +0000"
                text = f"object {target}\ntype commit\ntag {name}\ntagger {tagger}\n\nStand-in\n"
                target = objects.add("tag", os.fsencode(text))
            yield f"refs/tags/{name}", target
