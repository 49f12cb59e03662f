"""A tree in which every file names its edition, so that half a change cannot pass for a whole."""

from support.trees import git

FILES = 60
NAMES = [f"data/d{number % 4}/f{number:02}.txt" for number in range(FILES)]


def files(edition):
    return dict.fromkeys([*NAMES, _own(edition)], _text(edition))


def patch(old, new):
    """The arguments of `apply_patch`."""
    change = {"action": "update", "oldText": _text(old), "newText": _text(new)}
    edits = [{"path": name} | change for name in NAMES]
    edits.append({"path": _own(old), "action": "delete"})
    edits.append({"path": _own(new), "action": "create", "newText": _text(new)})
    return {"edits": edits}


def command(new, then=":"):
    """The arguments of `run_command`."""
    script = f"""rm -r data/only-*; mkdir data/only-{new}
        for file in data/d*/* {_own(new)}; do echo 'edition {new}' > $file; done; {then}"""
    return {"command": ["bash", "-ec", script]}


def on_disk(root):
    """The edition, or None for a mixture."""
    paths = (path for path in (root / "data").rglob("*") if path.is_file())
    found = {str(path.relative_to(root)): path.read_text() for path in paths}
    edition = int(found[NAMES[0]].split()[1])
    return edition if found == files(edition) else None


def committed(root):
    """The edition at HEAD, or None for a mixture."""
    lines = git(root, "grep", "", "HEAD", "--", "data").splitlines(keepends=True)
    found = dict(line.split(":")[1:] for line in lines)
    edition = int(found[NAMES[0]].split()[1])
    return edition if found == files(edition) else None


def litter(root):
    return [path for name in (".hitch-*", "*.lock", "index.*") for path in root.rglob(name)]


def _own(edition):
    return f"data/only-{edition}/own.txt"


def _text(edition):
    return f"edition {edition}\n"
