"""Outlines, symbols, definitions, the map and syntax errors, as the tools give them."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from hitch.reading import parse_ahead, searching
from hitch.syntax import client
from support.drafting import drafting, make_project
from support.trees import SECRET, repository, write

# A file, and the symbol around its `needle`.
SAMPLES = {
    "a.py": ("class Box:\n    @cached\n    def load(self):\n        return (needle)\n", "Box.load"),
    "a.js": ("class Box {\n  load() {\n    return (needle);\n  }\n}\n", "Box.load"),
    "b.js": ("exports.load = function () {\n  return (needle);\n};\n", "exports.load"),
    "a.ts": ("export const load = <T>(a: T): T => {\n  return (needle);\n};\n", "load"),
    "a.tsx": ("function load() {\n  return <b>{(needle)}</b>;\n}\n", "load"),
    "a.go": ("package a\nfunc (b *Box[T]) load() int {\n\treturn (needle)\n}\n", "Box.load"),
    "a.rs": ("impl<T> Box<T> {\n    fn load() -> u8 {\n        (needle)\n    }\n}\n", "Box.load"),
    "A.java": ("class Box {\n  int load() {\n    return (needle);\n  }\n}\n", "Box.load"),
    "a.c": ("static int *load(void) {\n  return (needle);\n}\n", "load"),
    "a.cc": ("namespace n {\nint &Box::load() {\n  return (needle);\n}\n}\n", "Box.load"),
}
LONG = "".join(f"def f{n}():\n" + "    pass\n" * 49 for n in range(10))
CLASS = "class A:\n" + "".join(f"    def {f}():\n        {n}\n" for n, f in enumerate("abc", 1))
NOTEBOOK = {
    "cells": [
        {"cell_type": "markdown", "source": f"![](data:image/png;base64,{'QUJD' * 99})"},
        {
            "cell_type": "code",
            "source": ["x = 1\n", "plot(x)"],
            "outputs": [
                {"data": {"image/png": "QUJD" * 9000, "text/plain": ["<Figure>"]}},
                {"output_type": "error", "traceback": ["\x1b[0;31mValueError\x1b[0m: no"]},
            ],
        },
    ]
}


def find(tools, query, **arguments):
    hits = tools("search_workspace", query=query, **arguments)["matches"]
    return [(hit["path"], hit.get("symbol")) for hit in hits]


def update(tools, path, old, new, **arguments):
    edit = {"action": "update", "path": path, "oldText": old, "newText": new}
    return tools("apply_patch", edits=[edit], **arguments)


def list_errors(result):
    return [(error["path"], error["line"]) for error in result.get("syntaxErrors", ())]


@pytest.mark.parametrize("name", SAMPLES)
def test_each_language_has_symbols_definitions_and_errors(tools, root, name):
    text, symbol = SAMPLES[name]
    write(root, {name: text, "notes.txt": "load needle\n"})
    assert set(find(tools, "needle")) == {(name, symbol), ("notes.txt", None)}
    assert find(tools, "load", definitions=True) == [(name, symbol)]
    assert find(tools, "needle", definitions=True) == []
    assert list_errors(update(tools, name, "(needle)", "(needle + 1)")) == []
    line = text[: text.index("needle")].count("\n") + 1
    assert (name, line) in list_errors(update(tools, name, "+ 1)", "+ 1"))
    assert "+ 1)" not in (root / name).read_text()


def test_a_definition_is_found_after_many_uses_and_not_by_its_parameters(tools, root):
    write(root, {"a.py": "send()\n" * 300 + "def other(send): pass\ndef send(): pass\nSEND = 1\n"})
    assert find(tools, "send", definitions=True) == [("a.py", "send"), ("a.py", "SEND")]
    assert find(tools, "def send", definitions=True) == [("a.py", "send")]
    assert find(tools, r"\bS.ND", regex=True, definitions=True) == [("a.py", "SEND")]


def test_files_only_names_each_file_once(tools, root):
    write(root, {"a.py": "send()\n" * 300, "b.py": "def send(): pass\n", ".env": "send"})
    search = {"query": "send", "files_only": True, "context": 2}
    assert tools("search_workspace", **search)["matches"] == [{"path": "a.py"}, {"path": "b.py"}]
    assert tools("search_workspace", **search, definitions=True)["matches"] == [{"path": "b.py"}]


def test_a_symbol_follows_an_edit_and_counts_towards_the_reply(tools, root):
    for name in ("a" * 100, "b" * 100):
        write(root, {"a.py": f"def {name}():\n" + "    needle()\n" * 300})
        assert set(find(tools, "needle", limit=200)) == {("a.py", name)}


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_page_of_a_long_file_has_an_outline(tools, root, codec):
    (root / "a.py").write_bytes(LONG.replace("\n", "\r\n").encode(codec))
    write(root, {"short.py": "def f(): pass\n", "a.txt": LONG})
    expected = [f"{n * 50 + 1}-{n * 50 + 50} f{n}" for n in range(10)]
    assert tools("read_file", path="a.py")["outline"] == expected
    assert "outline" not in tools("read_file", path="a.py", start_line=401)
    assert "outline" not in tools("read_file", path="short.py")
    assert "outline" not in tools("read_file", path="a.txt")


def test_a_full_page_makes_room_for_the_longest_definitions(tools, root):
    text = "".join(f"def f{n}(): return '{'x' * 90}'\n" for n in range(900)) + LONG
    write(root, {"a.py": text})
    page = tools("read_file", path="a.py")
    assert page["outline"][-1] == "1351-1400 f9"
    assert "of 910 definitions" in page["note"]
    assert page["content"] == "".join(text.splitlines(True)[: page["nextStartLine"] - 1])


@pytest.mark.parametrize(
    ("name", "before", "after", "lines"),
    [
        ("a.py", "def f():\n    a\n", "def f():\na\n", [2]),
        ("a.py", "a\n", "type A[T] = list[T]\nf'{a['b']}'\n", []),
        ("a.py", CLASS, CLASS.replace("  2\n", "  2\nx = 1\n"), [7]),
        ("a.py", CLASS, CLASS.replace("  2\n", "  2\n    @cached\n"), []),
        ("a.py", CLASS, CLASS.replace("    def b", "def b"), [6]),
        ("a.py", f'"""\n{CLASS}"""\n', '"""\n' + CLASS.replace("2", '"""a b"""') + '"""\n', [6]),
        ("a.py", "a = = 1\n", "b\na = = 1\n", []),
        ("a.js", "a = = 1;\n", "b;\na = = 1;\n", []),
        ("a.js", "a = = 1;\n", "a = = 1;\nf(1;\n", [2]),
        ("a.c", "int a;\n", "int f() {\n  int a = 1\n  return a;\n}\n", [2]),
        ("a.c", "int a;\n", "API int f() {\n  each(a, b)\n  {\n  }\n}\n", []),
        ("a.txt", "a\n", "def (\n", []),
    ],
)
def test_only_new_and_certain_errors_are_reported(tools, root, name, before, after, lines):
    write(root, {name: before})
    assert list_errors(update(tools, name, before, after)) == [(name, line) for line in lines]


def test_a_dry_run_and_a_repeat_report_errors_but_a_move_does_not(tools, root):
    write(root, {"old.py": "def (\n"})
    edits = [
        {"action": "move", "path": "old.py", "newPath": "moved.py"},
        {"action": "create", "path": "new.py", "newText": "a\nif a\n"},
    ]
    for dry_run in (True, False, False):
        result = tools("apply_patch", edits=edits, dry_run=dry_run)
        assert result["syntaxErrors"] == [{"path": "new.py", "line": 2, "message": "expected ':'"}]
    assert "not applied again" in result["note"]


def test_many_errors_fit_one_reply(tools):
    names = (f"{'x' * 200}{n}.py" for n in range(100))
    edits = [{"action": "create", "path": name, "newText": "def (\n"} for name in names]
    assert "more syntax errors" in tools("apply_patch", edits=edits, dry_run=True)["note"]


def test_checking_runs_no_code(tools, root):
    write(root, {"a.py": "a\n"})
    assert list_errors(update(tools, "a.py", "a", f"open({str(root / 'ran')!r}, 'w')")) == []
    assert not (root / "ran").exists()


def test_the_map_ranks_only_permitted_files_that_git_does_not_ignore(tools, root):
    hidden = dict.fromkeys(("private/a.py", "out/a.py", "tests/a.py"), "class Hidden: Rare\n")
    users = {f"use{n}.py": "Client()\n" for n in range(3)}
    code = {"a.py": "class Rare: pass\n", "src/b.py": "class Less: pass\nclass Client: pass\n"}
    repository(root, {".c2cignore": "private/\n", ".gitignore": "out/\n", ".env": SECRET})
    write(root, hidden | users | code)
    (root / "link.py").symlink_to("private/a.py")
    assert tools("workspace_info")["map"] == ["src/b.py: Client, Less", "a.py: Rare"]
    assert tools("workspace_info", path="src")["map"] == ["src/b.py: Less, Client"]


def test_a_draft_and_a_commit_have_their_own_structure(tmp_path, root):
    with drafting(tmp_path / "drafts", make_project(root, {"a.py": LONG})) as bridge:
        bridge.open()
        update(bridge, "a.py", "f0", "first")
        assert bridge("read_file", path="a.py")["outline"][0] == "1-50 first"
        assert bridge("read_file", path="a.py", ref="HEAD")["outline"][0] == "1-50 f0"
        assert find(bridge, "first", definitions=True) == [("a.py", "first")]
        assert bridge("workspace_info")["map"][0].startswith("a.py: first")
        assert list_errors(update(bridge, "a.py", "first():", "first()")) == [("a.py", 1)]


def test_a_notebook_reads_as_cells_and_is_patched_as_json(tools, root):
    text = json.dumps(NOTEBOOK, indent=1)
    write(root, {"a.ipynb": text})
    page = tools("read_file", path="a.ipynb")
    assert page["content"] == (
        "# %% cell 1 [markdown]\n![](data:image/png;base64,…)\n"
        "# %% cell 2 [code]\nx = 1\nplot(x)\n"
        "# %% output (left out: image/png)\n<Figure>\n# %% output\nValueError: no\n"
    )
    assert page["sha256"] == hashlib.sha256(text.encode()).hexdigest()
    assert page["sizeBytes"] == len(text)
    assert tools("read_files", paths=["a.ipynb"])["files"] == [page]
    assert tools("read_file", path="a.ipynb", start_line=4, end_line=4)["content"] == "x = 1\n"
    assert '"x = 1\\n"' in tools("read_file", path="a.ipynb", raw=True)["content"]
    update(tools, "a.ipynb", '"x = 1\\n"', '"x = 2\\n"')
    assert "\nx = 2\n" in tools("read_file", path="a.ipynb")["content"]
    for _ in ("the patch", "its repeat"):
        (error,) = update(tools, "a.ipynb", '"x = 2\\n",', '"x = 3\\n"')["syntaxErrors"]
        assert error["message"] == "Expecting ',' delimiter"
    assert list_errors(update(tools, "a.ipynb", "x = 3", "x = 4")) == []


def test_a_notebook_is_checked_only_in_the_parsing_process(tools, monkeypatch):
    monkeypatch.setattr(client.ParserProcess, "exchange", lambda *_: None)
    result = tools("apply_patch", edits=[{"action": "create", "path": "a.ipynb", "newText": "{["}])
    assert (list_errors(result), "not checked" in result["note"]) == ([], True)


def test_a_patchs_diff_leaves_the_blank_lines_after_a_change_alone(tools, root):
    write(root, {"a.py": "x = 1\n\n\ny = 1\nz = 1\n"})
    assert "-x = 1\n+x = 2\n \n \n" in update(tools, "a.py", "x = 1", "x = 2")["diff"]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"cells": [1]}', "[" * 5000], ids=len)
def test_a_malformed_notebook_reads_as_it_is(tools, root, text):
    write(root, {"a.ipynb": text})
    page = tools("read_file", path="a.ipynb")
    assert (page["content"], "malformed" in page["note"]) == (text, True)


@pytest.mark.parametrize(
    "filler", ["a<(" * 300_000, "int a;\n" * 200_000], ids=["deeply nested", "huge"]
)
def test_a_hostile_file_gets_a_plain_answer_and_the_next_file_is_parsed(tools, root, filler):
    write(root, {"a.cc": "int needle() {}\n" + "\n" * 500 + filler})
    assert "outline" not in tools("read_file", path="a.cc")
    assert find(tools, "needle") == [("a.cc", None)]
    assert tools("search_workspace", query="needle", definitions=True)["truncated"]
    assert "not checked" in update(tools, "a.cc", "needle", "other")["note"]
    write(root, {"b.cc": f"int needle() {{ return {len(filler)}; }}\n"})
    assert find(tools, "needle") == [("b.cc", "needle")]


@pytest.mark.parametrize("script", ["pass", "input(); print('[[1]]')", "open(0).read()"])
def test_a_parser_that_dies_or_answers_wrongly_or_hangs_fails_no_call(
    tools, root, monkeypatch, script
):
    process = client.ParserProcess()
    monkeypatch.setattr(client, "_PROCESS", process)
    monkeypatch.setattr(client, "_CACHE", client._AnswerCache())
    monkeypatch.setattr(client, "_COMMAND", (sys.executable, "-c", script))
    monkeypatch.setattr(client, "WAIT_SECONDS", 0.2)
    write(root, {"a.py": "def needle(): pass\n"})
    assert find(tools, "needle") == [("a.py", None)]
    process.close()


def test_a_call_that_is_out_of_time_uses_only_cached_answers(tools, root, monkeypatch):
    write(root, {"a.py": "def needle_known(): pass\n"})
    find(tools, "needle")
    write(root, {"b.py": "def needle_unknown(): pass\n"})
    monkeypatch.setattr(searching, "SourceParser", lambda _: client.SourceParser(0))
    assert find(tools, "needle") == [("a.py", "needle_known"), ("b.py", None)]


@pytest.fixture
def parsed(monkeypatch):
    """Each request to a parsing process, as its task, its last text and the process's niceness."""
    requests, exchange = [], client.ParserProcess.exchange

    def record(self, task, language, *texts):
        answer = exchange(self, task, language, *texts)
        requests.append((task, texts[-1].decode(), os.getpriority(0, self._process.pid)))
        return answer

    monkeypatch.setattr(client.ParserProcess, "exchange", record)
    monkeypatch.setattr(client, "_CACHE", client._AnswerCache())
    monkeypatch.setattr(parse_ahead, "QUIET_SECONDS", 0)
    return requests


def test_a_used_project_is_parsed_ahead_without_hidden_or_ignored_files(
    tools, root, parsed, monkeypatch
):
    monkeypatch.setattr(parse_ahead, "_FIRST_FILES", 1)
    code = {"a.py": "def a(): needle\n", "src/b.py": "def b(): needle\n"}
    repository(root / "app", code | {".c2cignore": "private/\n", ".gitignore": "out/\n"})
    write(root, dict.fromkeys(("app/private/a.py", "app/out/a.py", "other/a.py"), "hidden = 1\n"))
    for _ in range(2):
        tools("list_directory", path="app/src")
        tools.services.parse_ahead.catch_up()
        write(root, {"app/later.py": "later = 1\n"})
    assert find(tools, "needle", path="app") == [("app/a.py", "a"), ("app/src/b.py", "b")]
    own = os.getpriority(0, 0)
    assert parsed == [("symbols", code["a.py"], own), ("symbols", code["src/b.py"], max(own, 10))]


@pytest.mark.parametrize(("limit", "value"), [("MAX_AHEAD_FILES", 2), ("MAX_AHEAD_BYTES", 300)])
def test_parsing_ahead_stops_at_its_limits(tools, root, parsed, monkeypatch, limit, value):
    monkeypatch.setattr(parse_ahead, limit, value)
    write(root, {f"{name}.py": f"{name} = 1\n" for name in "abc"})
    tools("list_directory")
    tools.services.parse_ahead.catch_up()
    assert len(parsed) == 2


def test_a_file_that_was_read_or_patched_is_ready_for_the_next_call(tools, root, parsed):
    text = "function first() { needle(); }\n" + "other();\n" * 2000
    tools("list_directory")
    tools.services.parse_ahead.catch_up()
    write(root, {"a.js": text})
    tools("read_file", path="a.js", start_line=2)
    tools.services.parse_ahead.catch_up()
    assert [request[:2] for request in parsed] == [("symbols", text), ("tree", text)]
    assert list_errors(update(tools, "a.js", "function first", "\nfunction second")) == []
    tools.services.parse_ahead.catch_up()
    parsed.clear()
    assert (find(tools, "needle"), parsed) == ([("a.js", "second")], [])
    assert list_errors(update(tools, "a.js", "needle()", "needle(")) == [("a.js", 2)]


def test_a_commands_files_are_parsed_ahead_but_not_a_hidden_one_that_is_asked_for(
    tmp_path, root, parsed
):
    write(root, {".c2cignore": "private.py\n", "private.py": "hidden = 1\n", "b.py": "b = 1\n"})
    with drafting(tmp_path / "bridge", root) as bridge:
        bridge.write("a.py", "a = 1\n")
        bridge("read_files", paths=["private.py", "b.py"])
        bridge.tools.services.parse_ahead.catch_up()
    assert [text for _, text, _ in parsed] == ["a = 1\n", "b = 1\n"]


def test_the_cache_drops_the_least_recently_used_answer():
    cache = client._AnswerCache()
    for key in "abac":
        if not cache.get(key):
            cache.put(key, key, client.CACHE_BYTES // 2)
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]


def test_the_parsing_process_can_open_no_file():
    script = "from hitch.syntax import worker; worker._limit_process(); open('/dev/null')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert b"Too many open files" in done.stderr
