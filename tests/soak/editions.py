"""A tree in which every file names its edition, so that half a change cannot pass for a whole."""

from support.trees import SECRET, git

FILES = 60
NAMES = [f"data/d{number % 4}/f{number:02}.txt" for number in range(FILES)]


def files(edition):
    return dict.fromkeys([*NAMES, _own(edition)], _text(edition))


def project_files():
    """The first edition. The tracked secret makes hitch rewrite every commit for a command."""
    return files(0) | {".gitignore": "out/\n", "key.pem": SECRET}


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
        for file in data/d*/* {_own(new)}; do echo 'edition {new}' > $file; done
        mkdir -p out; for n in {{1..9}}; do yes 'edition {new}' | head -999 > out/$n; done
        {then}"""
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


def check_sandbox(client, root):
    """A command must see the host's files and commit, only whole build output, and no secret."""
    script = """grep -r '' data; echo --; git grep '' HEAD -- data; echo --
        git log -1 --format=%s; git fsck >/dev/null 2>&1 || echo broken; ls -A | grep -vx out
        for file in out/*; do [ ! -e $file ] || uniq -c $file | grep -v '^ *999 '; done; true"""
    is_error, result = client.outcome("run_command", command=["bash", "-c", script])
    if is_error and result["error"] == "SANDBOX_UNAVAILABLE":
        return False
    result = client.finished(result)
    seen, at_head, rest = result["stdout"].split("--\n")
    hosts = {f"{name}:{text}" for name, text in files(on_disk(root)).items()}
    assert set(seen.splitlines(keepends=True)) == hosts, result
    assert at_head == git(root, "grep", "", "HEAD", "--", "data"), result
    assert rest == git(root, "log", "-1", "--format=%s") + ".git\n.gitignore\ndata\n", result
    assert (result["stderr"], result["changes"], result["withheld"]) == ("", [], []), result
    return True


def litter(root):
    return [path for name in (".hitch-*", "*.lock", "index.*") for path in root.rglob(name)]


def _own(edition):
    return f"data/only-{edition}/own.txt"


def _text(edition):
    return f"edition {edition}\n"
