"""Whatever one of our parsers is given, a result or a coded error comes out."""

import io
import json
import os
import stat
from contextlib import closing
from functools import reduce
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from hitch.common.errors import HitchError
from hitch.common.files import remove_tree
from hitch.gate.review import review_changes
from hitch.launcher import server
from hitch.reading.listing import Glob
from hitch.sandbox.classification import classify_changes
from hitch.snapshots.layers import Layer, LayerStack
from hitch.snapshots.snapshot import Snapshot
from hitch.snapshots.working_copy import WorkingCopy
from hitch_cli.agents import c2c
from hitch_cli.agents.consult.tasks.protocol import OutgoingMessage
from hitch_cli.agents.install.config_file import AgentConfigFile
from hitch_cli.agents.template import CommandTemplate
from support.examples import examples
from support.trees import snapshot, write

ODD = [
    "",
    " ",
    "\n",
    "\r",
    "\r\n",
    "\t",
    "\0",
    "\\",
    '"',
    "\ufeff",
    "\ud800",
    "\udcff",
    "\u2028",
    "٣",
]


def pieces(*known):
    return st.sampled_from([*known, *ODD]) | st.text(max_size=2)


def soup(*known):
    return st.lists(pieces(*known), max_size=12).map("".join)


@st.composite
def damaged(draw, samples, *known):
    """A sound sample with a few parts replaced, which gets further into a parser than noise."""
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(pieces(*known)) + text[at + draw(st.sampled_from([0, 1, 4, 12])) :]
    return text


def attempt(action, may_refuse):
    """Returns what `action` gives, or None for a coded error, which a sound input must not get."""
    try:
        return action()
    except HitchError:
        if not may_refuse:
            raise
        return None


def always_with(samples):
    """Runs a test on each sound sample too, so that its assertions are reached in every run."""
    return lambda test: reduce(lambda inner, text: example(text=text)(inner), samples, test)


FILES = {"a": "one\ntwo\nthree\n", "d/b": b"\xff\xfex\0\r\0\n\0", "e": "", "l": b"caf\xe9\none"}
NAMES = ["a", "d", "d/b", "e", "l", "n", "a/n", ".", "..", "/", "/dev/null", ".env", "n" * 256]
PATCHES = [
    "*** Begin Patch\n*** Update File: a\n*** Move to: n\n@@ one\n-two\n+2\n*** End Patch\n",
    "```\n*** Add File: n\n+\n*** Delete File: e\n*** Update File: d/b\n-x\n*** End Patch\n```",
    "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n@@ -3 +3 @@\n-three\n+3\n\\ No newline\n",
    'diff --git "a/\\303" "b/\\303"\nnew file mode 100755\n--- /dev/null\n+++ "b/\\303"\n@@\n+x\n',
    "diff --git a/l b/n\nrename from l\nrename to n\n--- a/l\n+++ b/n\n@@ -2 +2 @@\n-one\n+1\n",
    "--- a\t2020-01-01\n+++ /dev/null\n@@ -1,3 +0,0 @@\n-one\n-two\n-three\n-- \n2.39\n",
]
MARKS = ["@@", "@@ -0,0 +1 @@\n", "\n+", "\n-", "\n ", "\n*** End of File\n", "\\000", "9" * 12]
NAME = st.sampled_from(NAMES) | soup(*NAMES, "/")
TEXT = st.sampled_from(["one", "x\n", "two\n"]) | soup("one", "x")
EDIT = st.one_of(
    st.fixed_dictionaries({"path": NAME, "action": st.just(action)} | fields, optional=optional)
    for action, fields, optional in [
        ("create", {"newText": TEXT}, {}),
        ("update", {"oldText": TEXT, "newText": TEXT}, {"expectedSha256": TEXT}),
        ("delete", {}, {"oldText": TEXT}),
        ("move", {"newPath": NAME}, {"oldText": TEXT, "newText": TEXT}),
    ]
)


@examples(150)
@given(
    st.fixed_dictionaries({"patch": damaged(PATCHES, *MARKS, *NAMES)})
    | st.fixed_dictionaries({"edits": st.lists(EDIT, max_size=3)})
)
def test_patches(tools, emptied, arguments):
    root = write(emptied(), FILES)
    before = snapshot(root)
    outcome = tools.outcome("apply_patch", **arguments)
    assert outcome.data.get("error") not in ("INTERNAL_ERROR", "WRITE_FAILED"), outcome.text
    if change_id := outcome.data.get("changeId"):
        tools("undo_change", change_id=change_id)
    assert snapshot(root) == before


MESSAGES = [
    "[C2C]\nSTATE: INIT\nTASK_ID: t1\nITERATION: 0\n\nGOAL:\nMend it\n",
    "[C2C]\nSTATE: EXECUTED\nTASK_ID: t1\nITERATION: 2\nPROJECT_DIR: a\n\nRESULT:\nDone\n",
    "Here:\n```\n**\\[C2C\\]** STATE: PLAN TASK\\_ID: t1 ITERATION: 1\n```",
]


@examples(150)
@always_with(MESSAGES)
@given(damaged(MESSAGES, "[C2C]", "\nSTATE:", "\nITERATION: ", "FOLLOW", "9" * 5000, "**", "²"))
def test_c2c_messages(text):
    if found := c2c.find_message(text):
        assert found.state in (None, *c2c.MessageState)
        assert (found.iteration or 0) < 10**6
        assert len(found.task_id or "") <= 64
    assert found or text not in MESSAGES
    if sent := attempt(lambda: OutgoingMessage.read(text), may_refuse=text not in MESSAGES[:2]):
        assert len(sent.text.encode()) <= c2c.MAX_MESSAGE_BYTES
        assert OutgoingMessage.read(sent.text) == sent


MAKERS = {
    "file": lambda path: path.write_text("new"),
    "setuid": lambda path: (path.touch(), path.chmod(0o6077)),
    "folder": lambda path: path.mkdir(),
    "removed": lambda path: None,
    "pipe": os.mkfifo,
} | {
    f"link to {target}": lambda path, target=target: path.symlink_to(target)
    for target in ("a", ".", "..", "/outside", ".env", "\udcff", "x/" * 2000)
}
ENTRY_NAMES = ["a", "d", "b", ".env", ".git", ".gitignore", ".c2cignore", "HEAD", "node_modules"]
ENTRY_NAMES += ["\udcff", "a\nb", "a\\b", " ", "-x", ":(top)", "*", "C:", "~", "n" * 255]
ENTRIES = st.recursive(
    st.sampled_from(sorted(MAKERS)),
    lambda inner: st.dictionaries(st.sampled_from(ENTRY_NAMES), inner, min_size=1, max_size=4),
    max_leaves=8,
)


def make(path, entry):
    if os.path.lexists(path) and (isinstance(entry, str) or not path.is_dir()):
        remove_tree(path)
    if isinstance(entry, str):
        return MAKERS[entry](path)
    path.mkdir(exist_ok=True)
    return [make(path / name, inner) for name, inner in entry.items()]


@examples(40)
@given(st.dictionaries(st.sampled_from(ENTRY_NAMES), ENTRIES, min_size=1, max_size=4))
def test_working_copies(tools, emptied, tmp_path_factory, entries):
    root = write(emptied(), FILES | {".env": "kept", "d/.env": "kept"})
    before, workspace = snapshot(root), tools.workspace
    folder, layer = tmp_path_factory.mktemp("copy"), tmp_path_factory.mktemp("layer") / "files"
    with (
        closing(Snapshot(workspace, workspace.top(), layer)) as permitted,
        closing(WorkingCopy(folder)) as copy,
    ):
        scan, stack = permitted.update(), LayerStack([Layer(layer)], permitted.files)
        copy.reset(stack)
        make(folder, entries)
        found = classify_changes(workspace, scan, copy.read_changes(frozenset()))
        passed = review_changes(workspace, found.changes).passed
        record = tools.gate.apply(workspace, passed, "A command") if passed else None
        copy.reset(stack)
        assert snapshot(folder) == snapshot(layer)
    for path, (mode, content) in snapshot(root).items():
        assert stat.S_IFMT(mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        assert not mode & 0o7000
        assert ".git" not in path.split("/")
        assert not path.endswith(".env") or content == b"kept"
        assert not stat.S_ISLNK(mode) or os.path.realpath(root / path).startswith(str(root))
    assert (root / ".env").exists()
    assert (root / "d/.env").exists()
    if record:
        tools("undo_change", change_id=record.id)
    assert snapshot(root) == before


REQUESTS = ['{"copy_number": 1}']
JSON = ["[", "]", "{", "}", ",", ":", "null", "NaN", "1e999", "9" * 5000, "\\u0000", "\\ud800"]


@examples(150)
@always_with([*REQUESTS, *(f'{{"copy_number": {each}}}' for each in (-1, 2, 1.0, "true", '"1"'))])
@given(damaged(REQUESTS, *JSON, "-", '"image": "a",', '"loopback_of": "..",', "[" * 9000))
def test_the_launchers_requests(text):
    """The server's handler and its checks are real. Where the pool would be asked, this stops."""

    def take(number, environment):
        assert (type(number), number in range(2)) == (int, True)
        raise server.LaunchRefused("granted")

    connection = object.__new__(server._LauncherConnection)
    pool = SimpleNamespace(take=take)
    connection.server = SimpleNamespace(copies=[None] * 2, pool=pool, start_preview=None)
    request = text.encode(errors="surrogatepass")
    connection.rfile, connection.wfile = io.BytesIO(request + b"\n"), io.BytesIO()
    connection.handle()
    problem = json.loads(connection.wfile.getvalue())["problem"]
    assert problem == "granted" if text in REQUESTS else problem


CONFIGS = [
    '// a\n{"mcp": {"other": {"a": [1,]}, /* b */},\n"c": "//"}\n',
    "{}",
    '{\n"mcp": {\n}\n}',
]


@examples(100)
@always_with(CONFIGS)
@given(damaged(CONFIGS, *JSON, "//", "/*", "*/", '"mcp":{},', "\f", "\xa0"))
def test_json_with_comments(tmp_path, text):
    file = write(tmp_path, {"a.json": text.encode(errors="surrogatepass")}) / "a.json"
    is_damaged = text not in CONFIGS
    config = attempt(lambda: AgentConfigFile.read(file, ("mcp", "hitch")), is_damaged)
    if config is None or not config.text.strip():
        assert is_damaged
    elif added := attempt(lambda: config.with_entry({"command": "hitch"}), is_damaged):
        assert added.entry == {"command": "hitch"}
        assert added.without_entry(config.missing_levels).entry is None


TEMPLATES = ["agent --in={{root}} {{text}}", """env A=1 sh -c 'agent "$1"' sh {{text}}"""]


@examples(100)
@example("agent \ud800")
@always_with(TEMPLATES)
@given(damaged(TEMPLATES, "{{", "}}", "{{text}}", "{{root}}", "'", " -c ", " sh "))
def test_command_templates(text):
    is_damaged, values = text not in TEMPLATES, {"root": "/app", "text": "two words"}
    template = attempt(lambda: CommandTemplate.parse(text, ["root"], ["text"]), is_damaged)
    argv = template and attempt(lambda: template.fill(values), is_damaged)
    assert argv or is_damaged
    if argv:
        assert len(argv) == len(template.words)
        assert "two words" not in argv[0]


# Whether each includes a/z, from the folder a.
GLOBS = {"*": True, "z": True, "a/**": True, "{y,z}": True, "[a-y]/y": False, "!z": False}


@examples(150)
@always_with(GLOBS)
@given(soup("*", "**", "/", "{", "}", ",", "[", "]", "!", "-", "?", "a", "z", "^", "(?:"))
def test_globs(text):
    if glob := attempt(lambda: Glob(text, "a/"), may_refuse=text not in GLOBS):
        is_included = glob.includes("a/z")
        assert is_included is GLOBS.get(text, is_included)
        opposite = text[1:] if text.startswith("!") else f"!{text}"
        if not text.startswith("!!"):
            assert Glob(opposite, "a/").includes("a/z") is (not is_included)
