import codecs
import hashlib
import os
import tracemalloc
import unicodedata

import pytest

from hitch.reading import files
from support.trees import SECRET, write

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(20)


def numbered(count):
    return "".join(f"line {number}\n" for number in range(1, count + 1))


def by_pages(tools, path):
    text, place = "", {}
    while True:
        page = tools("read_file", path=path, **place)
        text += page["content"]
        if not page["truncated"]:
            return text
        place = {"start_line": page["nextStartLine"], "start_column": page.get("nextStartColumn")}


def test_a_small_file_comes_whole(tools, root):
    write(root, {"a.py": "one\ntwo\n"})
    assert tools("read_file", path="a.py") == {
        "path": "a.py",
        "sizeBytes": 8,
        "sha256": hashlib.sha256(b"one\ntwo\n").hexdigest(),
        "totalLines": 2,
        "startLine": 1,
        "endLine": 2,
        "truncated": False,
        "remainingLines": 0,
        "nextStartLine": None,
        "content": "one\ntwo\n",
    }


@pytest.mark.parametrize(
    ("text", "lines"),
    [("", 0), ("\n", 1), ("a", 1), ("a\r\nb\nc\r\n", 3), ("a\rb\x0c\u2028c\n\nd", 3)],
)
def test_line_endings_are_kept_and_counted_as_git_counts(tools, root, text, lines):
    write(root, {"a": text})
    page = tools("read_file", path="a")
    assert (page["content"], page["totalLines"], page["endLine"]) == (text, lines, lines)


@pytest.mark.parametrize(
    ("asked", "first", "last"),
    [
        ({}, 1, 400),
        ({"start_line": 10, "end_line": 12}, 10, 12),
        ({"end_line": 10**30}, 1, 2000),
        ({"start_line": 2999, "end_line": 5000}, 2999, 3000),
    ],
)
def test_a_range_of_lines(tools, root, asked, first, last):
    write(root, {"a": numbered(3000)})
    page = tools("read_file", path="a", **asked)
    assert page["content"].splitlines() == [f"line {n}" for n in range(first, last + 1)]
    assert (page["endLine"], page["remainingLines"]) == (last, 3000 - last)
    assert page["nextStartLine"] == (last + 1 if last < 3000 else None)


@pytest.mark.parametrize(
    "asked",
    [{"start_line": 3}, {"start_line": 0}, {"start_line": 2, "end_line": 1}, {"start_column": 5}],
)
def test_a_place_that_is_not_in_the_file(tools, root, asked):
    write(root, {"a": "one\ntwo\n"})
    assert tools.error("read_file", path="a", **asked)["error"] == "INVALID_ARGUMENTS"


@pytest.mark.parametrize("chunk", [7, files.CHUNK_CHARS])
@pytest.mark.parametrize(
    "text",
    [numbered(1000), "a\n" + "é设" * 40_000 + "\r\nb", '\x01"\\' * 20_000, ("x" * 900 + "\n") * 99],
    ids=["lines", "one huge line", "escapes", "long lines"],
)
def test_pages_add_up_to_the_file(tools, root, monkeypatch, text, chunk):
    monkeypatch.setattr(files, "CHUNK_CHARS", chunk)
    write(root, {"a": text})
    assert by_pages(tools, "a") == text


def test_a_cut_line_says_how_to_go_on(tools, root):
    write(root, {"a": "x" * 100_000})
    page = tools("read_file", path="a")
    assert f"start_line=1, start_column={len(page['content']) + 1}" in page["note"]


@pytest.mark.parametrize("ending", ["\n", " "], ids=["many lines", "one line"])
def test_a_page_of_a_50_mb_log_takes_little_memory(tools, root, ending):
    write(root, {"log": ("x" * 99 + ending) * 500_000 + "the end"})
    place = {"start_line": 500_001} if ending == "\n" else {"start_column": 50_000_001}
    tracemalloc.start()
    page = tools("read_file", path="log", **place)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert page["content"] == "the end"
    assert peak < 5_000_000


@pytest.mark.parametrize(
    ("bom", "codec"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_a_byte_order_mark_names_the_encoding(tools, root, bom, codec):
    data = bom + "Prüf\r\n设计\r\n".encode(codec)
    write(root, {"a": data})
    page = tools("read_file", path="a")
    assert page["content"] == "Prüf\r\n设计\r\n"
    assert page["sha256"] == hashlib.sha256(data).hexdigest()


def test_bytes_that_are_not_utf8_are_marked(tools, root):
    write(root, {"a": b"caf\xe9\nnext\n"})
    page = tools("read_file", path="a")
    assert page["content"] == "caf\ufffd\nnext\n"
    assert "not UTF-8" in page["note"]


@pytest.mark.parametrize("name", ["..notes.txt", "-rf", 'a"b.txt', "设计.md", "cookies/jar.py"])
def test_awkward_names_and_secret_looking_source(tools, root, name):
    write(root, {name: "token = get_token(request)\n"})
    page = tools("read_file", path=name)
    assert (page["path"], page["content"]) == (name, "token = get_token(request)\n")


def test_a_name_stored_as_nfd_is_found_as_nfc(tools, root):
    stored = unicodedata.normalize("NFD", "café.md")
    write(root, {stored: "x"})
    assert tools("read_file", path=unicodedata.normalize("NFC", stored))["content"] == "x"


@pytest.mark.parametrize(
    ("path", "code"),
    [
        (".env", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("to-secret", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("to-outside", "PATH_OUTSIDE_WORKSPACE"),
        ("../outside", "PATH_OUTSIDE_WORKSPACE"),
        ("missing", "FILE_NOT_FOUND"),
        ("src", "NOT_A_FILE"),
        ("fifo", "NOT_A_FILE"),
        ("a.bin", "BINARY_FILE"),
    ],
)
def test_a_refusal_beside_a_file_that_is_read(tools, root, path, code):
    write(root, {".env": SECRET, "../outside": SECRET, "src/a": "fine", "a.bin": b"a\0b"})
    for link, target in {"to-secret": ".env", "to-outside": "../outside", "ok": "src/a"}.items():
        (root / link).symlink_to(target)
    os.mkfifo(root / "fifo")
    assert tools.error("read_file", path=path)["error"] == code
    refused, read = tools("read_files", paths=[path, "ok"])["files"]
    assert (refused["path"], refused["error"]) == (path, code)
    assert (read["path"], read["content"]) == ("src/a", "fine")


def test_an_image_comes_as_an_image(tools, root):
    write(root, {"shot": PNG, "text.gif": "GIF89a is a format"})
    outcome = tools.outcome("read_file", path="shot")
    assert [(image.data, image.mime_type) for image in outcome.images] == [(PNG, "image/png")]
    assert outcome.data["sizeBytes"] == len(PNG)
    assert tools("read_file", path="text.gif")["content"] == "GIF89a is a format"


def test_an_image_has_a_size_limit(tools, root):
    largest = PNG.ljust(files.MAX_IMAGE_BYTES, b"\0")
    write(root, {"fits.png": largest, "large.png": largest + b"\0"})
    assert tools.outcome("read_file", path="fits.png").images[0].data == largest
    assert tools.error("read_file", path="large.png")["error"] == "TOO_LARGE"


def test_small_files_leave_their_share_to_large_ones(tools, root):
    write(root, {"large": ("x" * 99 + "\n") * 400, "a": "a", "b": "b"})
    large, a, b = tools("read_files", paths=["large", "a", "b", "a"])["files"]
    assert (a["content"], b["content"]) == ("a", "b")
    assert large["endLine"] > 190
    assert f"start_line={large['endLine'] + 1}" in large["note"]


@pytest.mark.parametrize("exists", [True, False])
def test_twenty_files_with_huge_names_fit_one_reply(tools, root, exists):
    names = [("\x01" * 200 + "/") * 10 + str(number) for number in range(20)]
    write(root, dict.fromkeys(names if exists else (), b"\xff\x02" * 30_000))
    files = tools("read_files", paths=names)["files"]
    assert [bool(file.get("content")) for file in files] == [exists] * 20
    assert tools.error("read_files", paths=[*names, "x"])["error"] == "INVALID_ARGUMENTS"
