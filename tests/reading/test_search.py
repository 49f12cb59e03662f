import os
import subprocess
import sys
import time
import tracemalloc
from contextlib import closing

import pytest

from hitch.common import replies
from hitch.reading import ripgrep, search_candidates, searching
from hitch.reading.listing import NoiseFilter
from support.appliance import eventually
from support.trees import SECRET, repository, write


@pytest.fixture(params=["at once", "after a survey"])
def either_walk(request, monkeypatch):
    """A slow walk starts again with more folders skipped. That must change no result."""
    monkeypatch.setattr(
        search_candidates, "PATIENCE_SECONDS", 60 if request.param == "at once" else 0
    )


@pytest.fixture(params=["with /proc", "without /proc"])
def either_start(request, monkeypatch, tmp_path):
    """Without /proc, as on a Mac, the second rg starts later. That must change no result."""
    if request.param == "without /proc":
        monkeypatch.setattr(ripgrep, "OWN_DESCRIPTORS", str(tmp_path / "missing"))


def files(tools, query="needle", **arguments):
    result = tools("search_workspace", query=query, **arguments)
    assert not result["truncated"]
    return [match["path"] for match in result["matches"]]


def needles(*names):
    return dict.fromkeys(names, "a needle\n")


def test_a_hit_has_its_path_line_and_text(tools, root):
    write(root, {"b.py": "x\r\ntoken = get_token(request)\r\n", "a.py": "get_token(", "c": "no"})
    assert tools("search_workspace", query="get_token(") == {
        "matches": [
            {"path": "a.py", "line": 1, "text": "get_token("},
            {"path": "b.py", "line": 2, "text": "token = get_token(request)"},
        ],
        "matchCount": 2,
        "truncated": False,
        "engine": "ripgrep",
    }


def test_context_lines(tools, root):
    write(root, {"a": "needle\n2\n3\n4\n5\n6\n7:1:x\nneedle\nneedle\n"})
    found = tools("search_workspace", query="needle", context=2)["matches"]
    assert [(hit.get("before"), hit["line"], hit.get("after")) for hit in found] == [
        (None, 1, ["2", "3"]),
        (["6", "7:1:x"], 8, ["needle"]),
        (["7:1:x", "needle"], 9, None),
    ]


def test_case_and_regex(tools, root):
    write(root, {"lower": "needle\r\n", "upper": "Needle 7\n"})
    assert files(tools) == ["lower", "upper"]
    assert files(tools, "Needle") == files(tools, r"le \d", regex=True) == ["upper"]
    assert files(tools, "dle$", regex=True) == ["lower"]
    assert files(tools, "n..dle") == []


@pytest.mark.parametrize("path", [".", "a"])
@pytest.mark.parametrize("query", ["(a", "a(?=b)", r"a\nb", "a\nb", "a\0b", "a{999}{999}{999}"])
def test_a_bad_query_is_an_error(tools, root, query, path):
    write(root, needles("a"))
    error = tools.error("search_workspace", query=query, regex=True, path=path)
    assert error["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize("query", ["--files", "--pre=sh", "-e", "--", "=x", "$(id)"])
def test_the_query_is_data(tools, root, query):
    write(root, {"a": f"run {query}\n", "b": "x\n"})
    assert files(tools, query) == ["a"]


def test_nothing_configures_rg(tools, root, monkeypatch):
    write(root, needles("a", ".hidden/b") | {".ignore": "*", ".rgignore": "*", "rc": "--glob=!*"})
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(root / "rc"))
    assert files(tools) == [".hidden/b", "a"]


def test_awkward_names(tools, root, either_walk):
    names = ["..notes.txt", "-rf", 'a"b.txt', "设计.md", "cafe\u0301", "a\n1\nb", "-/c:1:d"]
    repository(root, needles(*names))
    assert files(tools) == sorted(names)
    assert [files(tools, path=name) for name in names] == [[name] for name in names]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_with_a_byte_order_mark_is_found(tools, root, codec):
    write(root, {"a": "\ufeffPrüf\r\n".encode(codec)})
    (hit,) = tools("search_workspace", query="^prüf", regex=True)["matches"]
    assert hit["text"] == "Prüf"


def test_binary_means_what_it_means_to_read_file(tools, root):
    write(root, {"bin": b"\0needle", "late": b"x\n" * 5000 + b"\0\nneedle", "old": b"\xe9 needle"})
    assert files(tools) == ["late", "old"]
    assert tools.error("search_workspace", query="needle", path="bin")["error"] == "BINARY_FILE"


def test_a_hit_in_a_huge_line_is_clipped_around_the_match(tools, root):
    write(root, {"a": "é" * 2_000_000 + "needle" + "y" * 2_000_000 + "\nnext\n"})
    tracemalloc.start()
    (hit,) = tools("search_workspace", query="needle", context=1, include_ignored=True)["matches"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert ("éneedley" in hit["text"], len(hit["text"]), hit["after"]) == (True, 500, ["next"])
    assert peak < 2_000_000
    page = tools("read_file", path="a", start_column=hit["column"])
    assert page["content"].startswith(hit["text"])


def test_the_end_of_a_50_mb_log_is_searched(tools, root):
    write(root, {"log": ("x" * 99 + "\n") * 500_000 + "needle"})
    assert tools("search_workspace", query="needle")["matches"][0]["line"] == 500_001


@pytest.mark.parametrize(("count", "truncated"), [(20, False), (21, True), (420, True)])
def test_the_limit_in_one_file(tools, root, count, truncated):
    write(root, {"a": "needle\n" * count})
    result = tools("search_workspace", query="needle", limit=20)
    assert (result["matchCount"], result["truncated"]) == (20, truncated)


def test_5000_matching_files_stop_early_and_leave_nothing_open(tools, root, monkeypatch):
    write(root, needles(*(f"{n % 50}/{n}" for n in range(5000))))
    searched, hits = [], searching._find_hits
    monkeypatch.setattr(
        searching, "_find_hits", lambda *given: searched.extend(given[1]) or hits(*given)
    )
    descriptors = len(os.listdir("/dev/fd"))
    result = tools("search_workspace", query="needle", limit=20)
    assert (result["matchCount"], result["truncated"]) == (20, True)
    assert len(searched) < 200
    assert len(os.listdir("/dev/fd")) <= descriptors


@pytest.mark.parametrize("filler", ["x", "\x01"])
def test_long_hits_fit_one_reply(tools, root, filler):
    write(root, {"a": "y\n" + ("needle" + filler * 600 + "\n") * 300})
    result = tools("search_workspace", query="needle", limit=200, context=10)
    assert result["matches"]
    assert result["truncated"]


def test_denied_files_change_nothing_in_the_reply(tools, root, either_walk):
    repository(root, {"a": f"{SECRET}\n", ".c2cignore": "private/"})
    asked = [{"limit": 1}, {"glob": ".env"}, {"include_ignored": True, "context": 3}]
    before = [tools("search_workspace", query=SECRET, **each) for each in asked]
    hidden = [".env", ".git/x", "private/x", "sub/x", "broken/x", *(f"{n}.pem" for n in range(300))]
    write(root, dict.fromkeys(hidden, SECRET) | {"sub/.c2cignore": "x", "broken/.c2c.json": "{"})
    assert [tools("search_workspace", query=SECRET, **each) for each in asked] == before
    assert files(tools, SECRET) == ["a"]
    error = tools.error("search_workspace", query=SECRET, path=".env")
    assert error["error"] == "ACCESS_DENIED_SENSITIVE_FILE"


def test_symlinks_are_followed_only_when_asked_for_and_permitted(tools, root):
    write(root, needles("a", ".env", "../outside/b"))
    for link, target in {"good": "a", "secret": ".env", "out": "../outside"}.items():
        (root / link).symlink_to(target)
    os.mkfifo(root / "fifo")
    assert files(tools) == files(tools, path="good") == ["a"]
    assert tools.outcome("search_workspace", query="needle", path="secret").is_error
    assert tools.outcome("search_workspace", query="needle", path="out").is_error


def test_what_the_walk_reports_is_only_a_candidate(tools, root, monkeypatch):
    write(root, needles("a", ".env", "../outside/b") | {"plain": "nothing"})
    (root / "link").symlink_to(".env")
    (root / "out").symlink_to("../outside")
    claims = ["link", "out/b", "../outside/b", ".env", "plain", "gone", "a"]
    monkeypatch.setattr(searching, "find_candidates", lambda *_: (claims for _ in range(2)))
    assert files(tools) == ["a"]


@pytest.mark.parametrize("swapped", ["src/a", "src"])
@pytest.mark.parametrize(
    ("owner", "step", "expected"),
    [(searching, "_find_hits", []), (ripgrep.DescriptorSearch, "run", ["a needle"])],
    ids=["before it is opened", "after it is opened"],
)
def test_a_symlink_swapped_in_after_the_check(
    tools, root, monkeypatch, either_start, swapped, owner, step, expected
):
    write(root, needles("src/a") | {".ssh/a": f"needle {SECRET}"})
    original = getattr(owner, step)

    def swapping(*arguments):
        (root / swapped).rename(root.parent / "moved")
        (root / swapped).symlink_to(root / swapped.replace("src", ".ssh"))
        return original(*arguments)

    monkeypatch.setattr(owner, step, swapping)
    found = tools("search_workspace", query="needle")["matches"]
    assert [hit["text"] for hit in found] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="rg starts early only with /proc")
def test_rg_waits_for_files_that_come_after_it_has_started(root):
    query = ripgrep.SearchQuery("needle", False)
    with (
        closing(ripgrep.DescriptorSearch(query, [], time.monotonic() + 60, 3)) as search,
        (write(root, needles("a")) / "a").open() as file,
    ):
        # An rg that did not wait would end meanwhile, having searched only /dev/null.
        assert not search._rg.is_ready_by(time.monotonic() + 0.2)
        (number,), output = search.run([file.fileno()])
        assert output.read().endswith(b"/%d:a needle\n" % number)


def test_a_file_that_rg_cannot_open_is_not_passed_off_as_no_matches(tools, root, monkeypatch):
    write(root, needles("a"))
    monkeypatch.setattr(ripgrep, "OWN_DESCRIPTORS", str(root))
    result = tools("search_workspace", query="needle")
    assert result["truncated"]
    assert "could not read" in result["note"]


@pytest.mark.parametrize("query", ["needle", "absent", "(bad"])
def test_no_rg_outlives_its_search(tools, root, monkeypatch, query):
    write(root, needles(*map(str, range(300))))
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    tools.outcome("search_workspace", query=query, regex=True, limit=5)
    assert len(started) >= 2
    eventually(lambda: all(process.returncode is not None for process in started), 10)


@pytest.mark.parametrize("optional", [{}, {"column": 7}, {"before": ["\t"], "after": ["é"]}])
def test_a_hit_is_measured_as_it_is_sent(optional):
    hit = {"path": 'caf\udce9/"a"', "line": 1234, "text": "\x01\\ 设计"} | optional
    assert searching._measure_hit(hit) == len(replies.compact(hit))


@pytest.mark.parametrize("make", [write, repository])
def test_gitignore_decides_what_is_noise(tools, root, make, either_walk):
    make(root, {".gitignore": "/dist/\n*.log\n/o*t\n"} | needles("src/dist/a", "oxt.py"))
    noise = ["dist/b", "src/c.log", "node_modules/d/e", "src/__pycache__/f", "o[x]{\\ ,*t/g"]
    write(root, needles(*noise))
    assert files(tools) == ["oxt.py", "src/dist/a"]
    assert files(tools, path="src") == ["src/dist/a"]
    assert files(tools, path="dist") == ["dist/b"]
    assert files(tools, path="node_modules") == ["node_modules/d/e"]
    assert files(tools, include_ignored=True) == sorted(["oxt.py", "src/dist/a", *noise])


@pytest.mark.parametrize("prefix", ["", "code/app/"])
def test_tracked_files_are_source_whatever_the_patterns_say(tools, root, prefix, either_walk):
    write(root, {".gitignore": "*.py\n"})
    repository(
        root / prefix, {".gitignore": "build/\n"} | needles("src/build/a.py", "cookies/b.py")
    )
    write(root / prefix, needles("src/build/a.o"))
    assert files(tools) == [f"{prefix}cookies/b.py", f"{prefix}src/build/a.py"]


def test_a_slow_walk_starts_again_without_the_ignored_folders(tools, root, monkeypatch):
    write(root, {".gitignore": "out*\n"} | needles("a/b", "a/out [1]{\\/c", ".ssh/d"))
    monkeypatch.setattr(search_candidates, "PATIENCE_SECONDS", 0)
    noise = NoiseFilter(tools.workspace, tools.workspace.top())
    names = searching.find_candidates(
        ripgrep.SearchQuery("needle", False), noise, 50, time.monotonic() + 60
    )
    assert [name for batch in names for name in batch] == ["a/b"]


def test_every_batch_is_searched(tools, root, either_walk, either_start):
    write(root, needles(*map(str, range(150))))
    assert files(tools, limit=200) == sorted(map(str, range(150)))


def test_a_glob_narrows(tools, root):
    write(root, needles("a.ts", "src/b.tsx", "src/c.py"))
    assert files(tools, glob="**/*.{ts,tsx}") == ["a.ts", "src/b.tsx"]
    assert files(tools, glob="src") == ["src/b.tsx", "src/c.py"]
    assert files(tools, glob="!*.py", path="src") == ["src/b.tsx"]


@pytest.mark.parametrize("path", [".", "a"])
def test_a_timeout_is_not_passed_off_as_no_matches(tools, root, monkeypatch, path):
    write(root, needles("a"))
    monkeypatch.setattr(searching, "MAX_SECONDS", 0)
    result = tools("search_workspace", query="needle", path=path)
    assert result["truncated"]
    assert "out of time" in result["note"]


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is set with prlimit")
def test_a_line_larger_than_the_memory_limit_is_reported(tools, root, monkeypatch):
    monkeypatch.setattr(ripgrep, "MAX_MEMORY_BYTES", 40_000_000)
    write(root, needles("small") | {"huge": "x" * 60_000_000 + "needle"})
    assert files(tools, path="small") == ["small"]
    assert "out of memory" in tools("search_workspace", query="needle", path="huge")["note"]


def test_a_batch_is_handed_on_once_it_could_fill_the_reply(tools, root, monkeypatch):
    monkeypatch.setattr(search_candidates, "PATIENCE_SECONDS", 60)
    write(root, {f"f{n}": "needle\n" * 5 for n in range(8)})
    noise = NoiseFilter(tools.workspace, tools.workspace.top())
    found = searching.find_candidates(
        ripgrep.SearchQuery("needle", False), noise, 10, time.monotonic() + 60
    )
    assert [len(batch) for batch in found if batch] == [2, 4, 2]
