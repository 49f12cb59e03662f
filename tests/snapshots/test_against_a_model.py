"""Random edits, commands and patches, compared after each step with a plain folder."""

import os
import random
import shlex
import shutil
import stat
import subprocess
from contextlib import suppress

import pytest

from hitch.snapshots import snapshot as snapshots
from hitch.workspace import watching
from hitch.workspace.watching import FolderWatcher
from support.examples import TIMES
from support.trees import SECRET, git, write

FOLDERS = ["", "", "a/", "a/", "b/", "a/b/"]
NAMES = ["a", "b", "x", "y", "z"]
# Holds build output. Only commands write there.
OUTPUT = "dist"
OWNERS_ONLY = ["secret", "move secret", "hide", "hide and write", "show", "chmod folder"]
ANYONES = ["write", "write", "rewrite", "chmod", "delete", "rename", "swap", "symlink", "link"]
ANYONES += ["folder"]
BESIDE_A_JOB = ["write", "rewrite", "chmod", "delete", "symlink", "folder", "secret"]
STEPS = 20


def read_tree(top, is_shown=lambda path: True):
    """Returns each entry's mode, its bytes or target, and a file's time."""
    found, pending = {}, [""]
    while pending:
        folder = pending.pop()
        for path in filter(is_shown, (folder + name for name in os.listdir(top / folder))):
            status = (top / path).lstat()
            if stat.S_ISDIR(status.st_mode):
                found[path] = (status.st_mode, None, None)
                pending.append(f"{path}/")
            elif stat.S_ISLNK(status.st_mode):
                found[path] = (status.st_mode, os.readlink(top / path), None)
            else:
                found[path] = (status.st_mode, (top / path).read_bytes(), status.st_mtime_ns)
    return found


def read_permitted(top):
    """Each .c2cignore here holds plain names, which count at any depth below it."""

    def is_permitted(path):
        *above, name = path.split("/")
        rule_files = (top.joinpath(*above[:n], ".c2cignore") for n in range(len(above) + 1))
        hidden = [line for file in rule_files if file.exists() for line in file.read_text().split()]
        return name not in (".git", ".env", *hidden)

    return read_tree(top, is_permitted)


def read_all(top):
    return read_tree(top, lambda path: path != ".git")


def is_output(path):
    return path.split("/")[0] == OUTPUT


def shell(script, folder):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


class Scripts:
    """Makes up shell scripts of one operation each, which work in a given tree."""

    def __init__(self, chance):
        self.chance, self.count = chance, 0

    def write(self, path, text=None):
        """Each write has other bytes of the same length, and another time."""
        self.count += 1
        text = f"{text or ''}{self.count:06}"
        return f"echo {text} > {path}; touch -d @{1_600_000_000 + self.count} {path}"

    def make(self, kinds, top):
        while not (script := self._try(self.chance.choice(kinds), top)):
            pass
        return script

    def _try(self, kind, top):
        choose, everything = self.chance.choice, read_all(top)
        shown = {
            path: each for path, each in read_permitted(top).items() if path.split("/")[-1] in NAMES
        }
        files = sorted(path for path, each in shown.items() if each[2])
        folders = ["", *sorted(f"{path}/" for path, each in shown.items() if each[1] is None)]
        folder = choose([each for each in FOLDERS if each in folders])
        path = folder + choose(NAMES)
        file, old = choose(files or [None]), choose(sorted(shown) or [None])
        are_apart = old and not f"{path}/".startswith(f"{old}/") and not old.startswith(f"{path}/")
        match kind:
            case "write":
                return f"rm -rf {path}; {self.write(path)}"
            case "folder":
                return f"rm -rf {path}; mkdir {path}; {self.write(f'{path}/{choose(NAMES)}')}"
            case "rewrite" if file:  # It keeps the inode, the size and the time.
                self.count += 1
                seconds = shown[file][2] // 10**9
                return f"echo {self.count:06} 1<> {file}; touch -d @{seconds} {file}"
            case "chmod" if file:
                return f"chmod {choose([600, 644, 755])} {file}"
            case "delete" if old:
                return f"rm -rf {old}"
            case "rename" if are_apart:
                return f"rm -rf {path}; mv {old} {path}"
            case "swap" if are_apart and path in shown:
                return f"mv {old} swapped; mv {path} {old}; mv swapped {path}"
            case "symlink":
                return f"rm -rf {path}; ln -s nowhere{self.chance.randrange(3)} {path}"
            case "link" if file and path not in everything:
                return f"ln {file} {path}; {self.write(path)}"
        return self._try_owners(kind, folder, everything)

    def _try_owners(self, kind, folder, everything):
        choose, rules = self.chance.choice, f"{folder}.c2cignore"
        match kind:
            case "chmod folder" if folder:
                return f"chmod {choose([700, 755])} {folder}"
            case "secret":
                return self.write(f"{folder}.env", SECRET)
            case "move secret" if secrets := sorted(p for p in everything if p.endswith(".env")):
                return f"mv {choose(secrets)} moved; mv moved {folder}.env"
            case "hide":
                return f"echo {choose(NAMES[1:])} >> {rules}; touch -d @9 {rules}"
            case "show" if rules in everything:
                return f"echo own > {rules}; touch -d @9 {rules}"
            case "hide and write":  # The rule comes first, and no edit takes it away again.
                rule = f"echo own >> {rules}; touch -d @9 {rules}"
                return f"{rule}; {self.write(f'{folder}own', SECRET)}"
        return None


class World:
    """Does each step to the workspace and to the model."""

    def __init__(self, tools, root, folder, seed, loses_events):
        self.tools, self.root, self.loses_events = tools, root, loses_events
        self.model, self.scratch, self.seen = folder / "model", folder / "scratch", folder / "seen"
        self.chance = random.Random(seed)
        self.scripts, self.output = Scripts(self.chance), {}
        self.rules = {}
        self.model.mkdir()
        git(root, "init", "-q")
        self.edit(f"echo /{OUTPUT} > .gitignore; touch -d @9 .gitignore; mkdir -p a/b b")

    def edit(self, script):
        print("owner:", script)
        shell(script, self.root)
        shell(script, self.model)

    def owner_edits(self):
        for _ in range(self.chance.randint(1, 4)):
            self.edit(script := self.scripts.make(ANYONES + OWNERS_ONLY, self.model))
            # A write through a name that is gone before hitch looks is left to the idle poll.
            if script.startswith("ln "):
                break

    def patch(self):
        """The gate chooses the file's time, so the model takes it from there."""
        path = self.chance.choice(["patched", "patched too"])
        self.scripts.count += 1
        text = f"{self.scripts.count:06}"
        if (self.model / path).exists():
            old = (self.model / path).read_text()
            body = f"*** Update File: {path}\n@@\n-{old}+{text}\n"
        else:
            body = f"*** Add File: {path}\n+{text}\n"
        self.tools("apply_patch", patch=f"*** Begin Patch\n{body}*** End Patch")
        write(self.model, {path: f"{text}\n"})
        os.utime(self.model / path, ns=((self.root / path).stat().st_mtime_ns,) * 2)

    def command(self):
        keeps, (script, before, after) = self.chance.random() < 0.7, self._make_command()
        print("command:", script, keeps)
        result = self.tools.sh(f"set -e; {script}", keep_changes=keeps)
        assert result["exitCode"] == 0, result
        if keeps:
            self._apply(before, after, result)

    def edit_during_command(self):
        """The command writes a file before the owner's edits, or after. Theirs always stay."""
        path = self.chance.choice(NAMES)
        before = read_permitted(self.model)
        if path in self._read_hidden_at_top() or (path in before and not before[path][2]):
            return
        change = f"rm -f {path}; {self.scripts.write(path)}"
        early, late = self.chance.choice(
            [(change, ":"), (":", f"[ -d {path} ] || {{ {change}; }}")]
        )
        script = f"{early}; echo started; read go; {late}"
        print("job:", script)
        job_id = self.tools.start_job(script)
        for _ in range(3):
            self.edit(self.scripts.make(BESIDE_A_JOB, self.model))
        result = self.tools.finish_job(job_id)
        assert result["exitCode"] == 0, result
        now = read_permitted(self.model).get(path)
        if (now and now[:2]) == (before.get(path) and before[path][:2]):
            self._write_as_gate(path, read_all(self.root)[path])
            assert read_all(self.root)[path][1] != (now and now[1])

    def stale_command(self):
        """A command that may see old files changes only those that it saw as the owner has them."""
        owners = read_all(self.root)
        saw = self.look()
        script = "for f in $(find x y z a b -type f ! -name '.*'); do rm $f; done; true"
        self.tools.sh(script)
        for path in owners.keys() - read_all(self.root).keys():
            assert saw[path][:2] == owners[path][:2], path
            (self.model / path).unlink()

    def look(self):
        """Returns what a command sees."""
        self._remove(self.seen)
        assert self.tools.sh(f"cp -a . {shlex.quote(str(self.seen))}")["changes"] == []
        return read_all(self.seen)

    def check(self):
        if self.loses_events:
            self.look()
            self.check_for_secrets()
            for files in self.tools.pool._projects.values():
                files.look_for_missed_changes()
        assert read_all(self.root) == read_all(self.model)
        seen = self.look()
        assert {p: e for p, e in seen.items() if not is_output(p)} == read_permitted(self.model)
        output = {path: each for path, each in seen.items() if is_output(path)}
        assert output == self.output or (self._has_new_rules and not output)
        self.output, self.rules = output, self._read_rules()
        self.check_for_secrets()

    def check_for_secrets(self):
        self.tools.wait_for_resets()
        folders = [self.tools.folder / name for name in ("snapshots", "copies", "stores")]
        found = subprocess.run(["grep", "-rlF", SECRET, *folders], capture_output=True)
        assert found.stdout == b""

    @property
    def _has_new_rules(self):
        return self.rules != self._read_rules()

    def _read_rules(self):
        return {p: e[1] for p, e in read_all(self.model).items() if p.endswith(".c2cignore")}

    def _read_hidden_at_top(self):
        return self._read_rules().get(".c2cignore", b"").decode().split()

    def _make_command(self):
        """Returns a script, with the permitted files before and after it.

        It leaves alone what the gate would withhold: rule files, and what is hidden or holds that.
        """
        before, everything = read_permitted(self.model), read_all(self.model)
        fixed = [p for p in everything if p not in before or p.endswith(".c2cignore")]
        while True:
            self._remove(self.scratch)
            self.scratch.mkdir()
            for path in sorted(before):
                self._create(self.scratch / path, before[path])
            lines = []
            for _ in range(self.chance.randint(1, 3)):
                lines.append(self.scripts.make(ANYONES, self.scratch))
                shell(lines[-1], self.scratch)
            after = read_all(self.scratch)
            changed = {p for p in before.keys() | after.keys() if before.get(p) != after.get(p)}
            is_free = not any(f"{p}/".startswith(f"{c}/") for c in changed for p in fixed)
            has_new_rules = any(path.endswith(".c2cignore") for path in changed)
            if is_free and not has_new_rules and after == read_permitted(self.scratch):
                break
        built = f"{OUTPUT}/o{self.chance.randrange(3)}"
        lines.append(f"mkdir -p {OUTPUT}; {self.scripts.write(built)}")
        shell(lines[-1], self.scratch)
        return "; ".join(lines), before, read_all(self.scratch)

    def _apply(self, before, after, result):
        assert result["withheld"] == []
        self.output |= {path: each for path, each in after.items() if is_output(path)}
        for path in sorted(before.keys() - after.keys(), reverse=True):
            self._remove(self.model / path)
        for path, entry in sorted(after.items()):
            is_same_folder = entry[1] is None and path in before and before[path][1] is None
            if not (is_output(path) or is_same_folder or entry == before.get(path)):
                self._write_as_gate(path, entry)

    def _write_as_gate(self, path, entry):
        self._remove(self.model / path)
        self._create(self.model / path, entry)

    def _create(self, path, entry):
        mode, content, mtime_ns = entry
        if stat.S_ISLNK(mode):
            path.symlink_to(content)
            return
        path.mkdir() if content is None else path.write_bytes(content)
        path.chmod(stat.S_IMODE(mode))
        if mtime_ns:
            os.utime(path, ns=(mtime_ns, mtime_ns))

    def _remove(self, path):
        with suppress(FileNotFoundError):
            shutil.rmtree(path) if stat.S_ISDIR(path.lstat().st_mode) else path.unlink()


def break_events(monkeypatch, mode, chance):
    read = FolderWatcher.read

    def overflow(watcher):
        events = read(watcher)
        return None if events and chance.random() < 0.5 else events

    class LosingWatcher(FolderWatcher):
        def read(self):
            return {event for event in sorted(super().read()) if chance.random() < 0.5}

    if mode == "polling":
        monkeypatch.setattr(watching, "max_watches", lambda: 0)
    elif mode == "overflow":
        monkeypatch.setattr(FolderWatcher, "read", overflow)
    elif mode == "lost":
        monkeypatch.setattr(snapshots, "FolderWatcher", LosingWatcher)


@pytest.mark.parametrize("mode", ["events", "polling", "overflow", "lost"])
@pytest.mark.parametrize("seed", range(2 * (TIMES or 1)))
def test_commands_and_the_host_agree_with_the_model(tools, root, tmp_path, monkeypatch, mode, seed):
    break_events(monkeypatch, mode, random.Random(seed))
    # With so short a wait, most stamps are trusted, as they are in a real project.
    monkeypatch.setattr(watching, "SETTLED_NS", 20_000_000)
    world = World(tools, root, tmp_path, f"{mode} {seed}", loses_events=mode == "lost")
    steps = [world.owner_edits] * 4 + [world.command] * 2 + [world.patch, world.edit_during_command]
    world.check()
    for _ in range(STEPS):
        (step := world.chance.choice(steps))()
        if mode == "lost" and step == world.owner_edits and world.chance.random() < 0.3:
            world.stale_command()
        world.check()
