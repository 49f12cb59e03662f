import os

import pytest

from hitch.reading import listing
from support.trees import SECRET, repository, write


def paths(tools, **arguments):
    return [entry["path"] for entry in tools("list_directory", **arguments)["entries"]]


def empty(*names):
    return dict.fromkeys(names, "")


def test_folders_come_first_and_files_have_sizes(tools, root):
    write(root, {"B.txt": "12", "a.txt": "1", "src/x.py": ""})
    result = tools("list_directory")
    assert result["entries"] == [
        {"path": "src/", "type": "dir"},
        {"path": "a.txt", "type": "file", "sizeBytes": 1},
        {"path": "B.txt", "type": "file", "sizeBytes": 2},
    ]
    assert (result["total"], result["hasMore"]) == (3, False)
    assert paths(tools, path="src") == ["src/x.py"]
    assert paths(tools, depth=2) == ["src/", "a.txt", "B.txt", "src/x.py"]


def test_awkward_names_are_listed_as_they_are(tools, root):
    names = ["..notes.txt", "-rf", 'a"b.txt', "设计.md", "cafe\u0301", ":(top)x", "a\nb"]
    repository(root, empty(*names))
    assert sorted(paths(tools)) == sorted(names)


def test_denied_entries_leave_no_trace(tools, root):
    repository(
        root, empty("a.py", ".env.example") | {".c2cignore": "private/", ".gitignore": ".env"}
    )
    before = tools("list_directory", depth=4), tools("list_directory", include_ignored=True)
    write(root, {".env": SECRET, ".ssh/config": SECRET, "private/x": SECRET})
    assert (
        tools("list_directory", depth=4),
        tools("list_directory", include_ignored=True),
    ) == before
    assert paths(tools) == [".c2cignore", ".env.example", ".gitignore", "a.py"]


def test_only_symlinks_to_permitted_entries_are_listed_and_none_is_entered(tools, root):
    write(root, {"src/a": "", ".env": SECRET, "../outside/x": SECRET})
    for link, target in {
        "good": "src",
        "secret": ".env",
        "out": "../outside",
        "loop": "loop",
    }.items():
        (root / link).symlink_to(target)
    os.mkfifo(root / "fifo")
    assert paths(tools, depth=3) == ["src/", "good", "src/a"]


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("a", "NOT_A_DIRECTORY"),
        ("missing", "FILE_NOT_FOUND"),
        (".git", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("..", "PATH_OUTSIDE_WORKSPACE"),
    ],
)
def test_what_cannot_be_listed(tools, root, path, code):
    repository(root, empty("a"))
    assert tools.error("list_directory", path=path)["error"] == code


@pytest.mark.parametrize("make", [write, repository])
@pytest.mark.parametrize("rule", ["dist/", "/dist", "dist/*"])
def test_gitignore_decides_what_is_noise(tools, root, make, rule):
    make(root, {".gitignore": f"{rule}\n*.log\n", "build/a.py": ""})
    write(root, empty("dist/js/a.js", "build/a.log"))
    shown = set(paths(tools, depth=4)) - {"dist/"}
    assert shown == {".gitignore", "build/", "build/a.py"}
    assert "build/a.log" in tools("list_directory", depth=4)["note"]
    assert paths(tools, path="build") == ["build/a.py"]
    assert paths(tools, path="dist", depth=2) == ["dist/js/", "dist/js/a.js"]
    assert "build/a.log" in paths(tools, depth=2, include_ignored=True)


def test_tracked_files_are_source_whatever_the_patterns_say(tools, root):
    repository(root / "app", {".gitignore": "build/\n"} | empty("src/build/a.py", "cookies/b.py"))
    write(root, empty("app/src/build/a.o", "app/build/c"))
    assert paths(tools, depth=4, glob="*.{py,o}") == ["app/cookies/b.py", "app/src/build/a.py"]
    assert "app/build/" not in paths(tools, depth=2)


def test_dependencies_and_caches_are_noise_without_a_gitignore(tools, root):
    write(root, empty("node_modules/x/a.js", "venv/pyvenv.cfg", "__pycache__/a.pyc", "env/a.py"))
    assert paths(tools, depth=3) == ["env/", "env/a.py"]
    assert paths(tools, path="node_modules", depth=2) == ["node_modules/x/", "node_modules/x/a.js"]


def test_every_top_level_entry_survives_the_limit(tools, root):
    write(root, empty(*(f"a/{n}" for n in range(500)), "z/1", "zz.txt"))
    result = tools("list_directory", depth=4, limit=10)
    assert [entry["path"] for entry in result["entries"]][:3] == ["a/", "z/", "zz.txt"]
    assert (result["hasMore"], result["nextOffset"]) == (True, 10)


@pytest.mark.parametrize("limit", [70, 1000])
def test_pages_add_up_to_the_tree(tools, root, limit):
    names = [f"{n % 7}/{n % 3}/{'x' * 100}{n}" for n in range(400)]
    write(root, empty(*names, "0/junk/a") | {".gitignore": "junk"})
    found, offset = [], 0
    while offset is not None:
        page = tools("list_directory", depth=3, limit=limit, offset=offset)
        found += [entry["path"] for entry in page["entries"] if entry["type"] == "file"]
        offset = page["nextOffset"]
    assert sorted(found) == sorted([".gitignore", *names])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"glob": "*.{ts,tsx}"}, ["a.ts", "src/b.tsx", "src/1/2/3/4/c.ts"]),
        ({"glob": "*.{py, {ts,tsx}}", "depth": 2}, ["a.ts", "src/b.tsx", "src/d.py"]),
        ({"glob": "./src/*.PY"}, ["src/d.py"]),
        ({"glob": "src/*", "path": "src"}, ["src/1/", "src/b.tsx", "src/d.py"]),
        ({"glob": "1/**/*.ts", "path": "src"}, ["src/1/2/3/4/c.ts"]),
        ({"glob": "!src/"}, ["#e", "a.ts"]),
        ({"glob": "#e"}, ["#e"]),
    ],
)
def test_globs(tools, root, arguments, expected):
    write(root, empty("a.ts", "src/b.tsx", "src/1/2/3/4/c.ts", "src/d.py", "#e"))
    assert paths(tools, **arguments) == expected


@pytest.mark.parametrize("glob", ["*a*a*a*a*b", "{a,b}" * 100, "[z-a]", "a\\"])
def test_a_bad_or_costly_glob_is_refused(tools, glob):
    assert tools.error("list_directory", glob=glob)["error"] == "INVALID_ARGUMENTS"


def test_a_walk_that_gives_up_says_so(tools, root, monkeypatch):
    write(root, empty(*(f"{n}/a/b" for n in range(10))))
    assert not tools("list_directory", glob="none", limit=1)["hasMore"]
    monkeypatch.setattr(listing, "MAX_WALKED", 5)
    result = tools("list_directory", glob="none", limit=1)
    assert result["hasMore"]
    assert "too large" in result["note"]


def test_a_folder_that_cannot_be_listed_is_named(tools, root):
    write(root, {"a/b/.c2c.json": "{", "c/d": ""})
    result = tools("list_directory", depth=3)
    assert "c/d" in [entry["path"] for entry in result["entries"]]
    assert result["note"].endswith(": a/.")
