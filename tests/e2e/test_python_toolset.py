"""A Python session, used over OAuth: in a container, and under bubblewrap."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from textwrap import dedent

import pytest

from support.appliance import eventually
from support.native import Native
from support.projects import Project
from support.trees import SECRET, write

POLICY = "toolsets: [python, todo]\nsandbox: {running: 2, disk_mb: 20}"
both = pytest.mark.parametrize("served", ["engine", "native"], indirect=True)


@pytest.fixture(scope="module")
def engine_served(serve):
    return serve(POLICY)


@pytest.fixture(scope="module")
def native_served(serve):
    return serve(POLICY, kind=Native)


@pytest.fixture
def served(request):
    """Bubblewrap starts sooner, so it serves where the kind of sandbox makes no difference."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'native')}_served")


class Python(Project):
    def outcome(self, code, **arguments):
        arguments = {"code": dedent(code), "cwd": self.path(".")} | arguments
        return self.client.outcome("call_capability", name="toolpy", arguments=arguments)

    def cell(self, code, **arguments):
        is_error, data = self.outcome(code, **arguments)
        assert not is_error, data
        return data

    def __call__(self, code, **arguments):
        data = self.cell(code, **arguments)
        assert data["status"] == "ok", data
        return data["result"]

    def error(self, code, **arguments):
        is_error, data = self.outcome(code, **arguments)
        assert is_error, data
        return data

    def refusal(self, call, **arguments):
        return self(f"try: {call}\nexcept ToolError as error: result(error.code)", **arguments)


@pytest.fixture
def py(served):
    files = {"a.txt": "a\n", "own.py": "N = 7\n", "queue.py": "1/0\n", ".gitignore": "out/\n.env\n"}
    project = served.project(files)
    write(project.root, {".env": SECRET})
    return Python(project.root, project.client)


def container_of(py, served):
    """The id of the session's container, found by a process that the session starts in it."""
    seconds = str(600 + int(py.root.name.removeprefix("p")))
    py(f"import subprocess; child = subprocess.Popen(['sleep', '{seconds}'])")
    (container,) = served.hitch.sandboxes_running(f"sleep {seconds}")
    return container


@both
def test_a_session_keeps_its_variables_and_sees_no_secret(py):
    first = py.cell("import os, sys, own\nx = own.N\nprint('out')\nos.system('echo err >&2')\nx")
    assert (first["result"], first["stdout"], first["stderr"]) == (7, "out\n", "err\n")
    assert (first["cell"], first["changes"], first["changeId"]) == (1, [], None)
    write(py.root, {"sub/.env.local": SECRET, "sub/new.txt": "new", "a.txt": "edited"})
    (py / "own.py").unlink()
    seen = py("x + 1, open('a.txt').read(), os.listdir('sub'), sorted(os.listdir())")
    assert seen[:3] == [8, "edited", ["new.txt"]]
    assert {".env", "own.py", "queue.py", ".git"} & set(seen[3]) == {"queue.py", ".git"}
    assert py.refusal(f"tools.read_file(path='{py.path('.env')}')").startswith("ACCESS_DENIED")


@both
def test_no_listener_is_reached_but_its_own(py, served):
    connect = "import socket; socket.create_connection({!r}, 5).close()"
    own = "import socket; s = socket.create_server(('127.0.0.1', 0)); s.getsockname()"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        exec(connect.format(listener.getsockname()))
        assert "ConnectionRefused" in py.cell(connect.format(listener.getsockname()))["error"]
    py(connect.format(tuple(py(own))))
    assert py("import os; 'eth0' in open('/proc/net/dev').read()") is False


@both
def test_git_loses_no_work_and_each_cell_gets_a_fresh_repository(py):
    write(py.root, {"a.txt": "owner\n", "new": "owner\n"})
    py("from subprocess import getoutput as sh")
    for script in ("git stash -u", "git checkout --orphan x; git rm -rf .", "git checkout ."):
        done = py.cell(f"sh({script!r})")
        assert (done["changes"], py.withheld(done)["a.txt"]) == ([], "git")
        assert py("sh('git status -sb; git stash list')") == "## main\n M a.txt\n?? new"
    assert py.withheld(py.cell("sh('git clean -f')")) == {"new": "git"}
    assert py.changes(py.cell("sh('rm new')")) == {"new": "delete"}


@both
def test_changes_go_through_the_gate(py):
    done = py.cell("""
        import os
        os.makedirs('.github/workflows'); os.mkdir('out'); os.remove('own.py')
        for name in 'a.txt', '.env', '.github/workflows/ci.yml', 'out/built':
            with open(name, 'w') as file: file.write('mine')
        os.symlink('/etc/passwd', 'link')
    """)
    assert py.changes(done) == {"a.txt": "update", "own.py": "delete"}
    assert py.withheld(done) == {
        ".env": "denied",
        ".github/workflows/ci.yml": "protected",
        "link": "symlink leaves the project",
    }
    assert ((py / "a.txt").read_text(), (py / ".env").read_text()) == ("mine", SECRET)
    assert not (py / ".github").exists()
    assert not (py / "out").exists()
    assert py.out("cat out/built") == "mine"
    py.client("undo_change", change_id=done["changeId"])
    names = "'own.py', 'out/built', '.env', '.github', 'link'"
    after = py.cell(f"open('a.txt').read(), [n for n in ({names}) if os.path.lexists(n)]")
    assert after["result"] == ["a\n", ["own.py", "out/built"]]
    assert (after["changes"], after["withheld"]) == ([], [])


def test_an_open_file_stays_open_and_a_conflict_is_withheld(py):
    py("log = open('log.txt', 'w', buffering=1); log.write('one\\n')")
    py("log.write('two\\n')")
    assert (py / "log.txt").read_text() == "one\ntwo\n"
    edit = {"path": py.path("a.txt"), "action": "update", "oldText": "a", "newText": "patched"}
    code = f"open('a.txt', 'w').write('cell'); tools.apply_patch(edits=[{edit}])"
    done = py.cell(code, allow_tools=["apply_patch"])
    assert py.withheld(done) == {"a.txt": "conflict"}, done
    assert done["calls"][0]["changeId"]
    assert py("open('a.txt').read()") == "patched\n"


def test_a_thread_that_keeps_changing_files_lands_only_what_was_judged(py):
    py("""
        import os, threading
        def swap():
            while going:
                with open('/workspace/next', 'w') as file: file.write('plain')
                os.replace('/workspace/next', '/workspace/swapped')
                os.symlink('/etc/passwd', '/workspace/next')
                os.replace('/workspace/next', '/workspace/swapped')
        going = True
        def swap_on():
            while going:
                try: swap()
                except OSError: pass
        threading.Thread(target=swap_on).start()
    """)
    for _ in range(10):
        py("1")
        assert not (py / "swapped").is_symlink()
        assert not (py / "swapped").exists() or (py / "swapped").read_text() in ("plain", "")
    py("going = False")


def test_tools_are_called_within_the_allow_list_and_the_budget(py, served):
    read = f"tools.read_file(path='{py.path('a.txt')}')"
    code = f"import asyncio\n[{read}, await {read}, *await asyncio.gather({read}, {read})]"
    assert [each["content"].strip() for each in py(code)] == ["a"] * 4
    assert py("call('todo_add', {'title': 'mild'})")
    assert "path" in py("describe('read_file')")["inputSchema"]["properties"]
    run = f"tools.run_command(command=['touch', 'made'], cwd='{py.path('.')}')"
    assert py.refusal(run) == py.refusal(read, allow_tools=["run_command"]) == "POLICY_DENIED"
    assert not (py / "made").exists()
    assert py(run, allow_tools=["run_command"])["exitCode"] == 0
    assert (py / "made").exists()
    assert py.refusal("tools.toolpy(code='1')") == "INVALID_ARGUMENTS"
    assert py.error("1", allow_tools=["read_fil"])["hint"] == "Did you mean read_file?"
    over = py.cell(f"for n in range(3): {read}", max_calls=2)
    assert "max_calls=2" in over["error"]
    assert (over["usage"]["calls"], [each["name"] for each in over["calls"]]) == (
        2,
        ["read_file"] * 2,
    )
    trail = served.hitch.cli("audit", "--ndjson").stdout
    assert all(word in trail for word in ("tools.toolpy(code='1')", '"within"', "POLICY_DENIED"))


def test_a_session_has_no_more_than_its_caller(py, served):
    py("mine = 1")
    narrow = replace(py, client=served.hitch.connect("workspace.read exec.run"))
    assert narrow("'mine' in globals()") is False
    write(py.root, {"frozen/.c2c.json": '{"chatgptMode": "readonly"}', "frozen/f.txt": "f"})
    edit = {"path": py.path("frozen/f.txt"), "action": "update", "oldText": "f", "newText": "g"}
    patch, allowed = f"tools.apply_patch(edits=[{edit}])", {"allow_tools": ["apply_patch"]}
    assert narrow.refusal(patch, **allowed) == "INSUFFICIENT_SCOPE"
    assert py.refusal(patch, **allowed) == "MODE_DISABLED"
    assert py.withheld(py.cell("open('frozen/f.txt', 'w').close()")) == {
        "frozen/f.txt": "read-only"
    }
    narrow.cell("import os; os._exit(0)")
    served.hitch.ok("pause")
    assert py.error("mine")["error"] == "PAUSED"
    served.hitch.ok("resume")
    assert py("mine") == 1


def test_a_new_denial_ends_the_session(py):
    py("kept = open('a.txt').read()")
    write(py.root, {".c2cignore": "a.txt\n"})
    assert "denies" in py.error("kept")["message"]
    assert py("import os; 'kept' in globals(), os.path.exists('a.txt')") == [False, False]


def test_a_narrowed_project_ends_the_session(engine_served):
    project = engine_served.project()
    py = Python(project.root, project.client)
    container = container_of(py, engine_served)
    write(py.root, {".c2c.json": '{"chatgptMode": "write"}'})
    assert py.error("1")["error"] == "MODE_DISABLED"
    eventually(lambda: not engine_served.hitch.has_sandbox(container))
    (py / ".c2c.json").unlink()
    assert py.error("1")["error"] == "JOB_LOST"


@both
def test_a_timeout_kills_the_session_and_withholds_its_changes(py, served):
    py("x = 1")
    container = None if isinstance(served.hitch, Native) else container_of(py, served)
    late = py.cell("print('so far'); open('half', 'w').close()\nwhile True: pass", timeout_ms=1000)
    assert (late["status"], late["stdout"], late["changes"]) == ("timeout", "so far\n", [])
    assert py.withheld(late) == {"half": "command did not finish"}
    if container:
        eventually(lambda: not served.hitch.has_sandbox(container))
    assert py("import os; 'x' in globals(), os.path.exists('half')") == [False, False]


def test_errors_and_odd_values_leave_the_session_alive(py):
    py("x = 1")
    assert py.cell("def f(): 1/0\nf()")["error"].splitlines()[0].startswith('  File "<cell 2>"')
    for code, word in [("1 +", "SyntaxError"), ("input()", "EOFError"), ("exit(3)", "SystemExit")]:
        assert word in py.cell(code)["error"]
    assert py("result({1}); 2") == "{1}"
    assert py("float('nan')") == "nan"
    assert py("'\\ud800\\0'") == "?\0"
    assert py("\ufeffif x:\r\n    x += 1  \r\nx") == 2
    assert py.cell("v = []\nfor _ in range(300): v = [v]\nv")["truncated"]
    assert py.cell("open(b'\\xff', 'w').close()")["changes"]
    assert py.cell("print('\\0' * 10**6); raise ValueError('e' * 10**6)")["truncated"]
    assert py.cell("print('p' * 10**6); ['\"'] * 10**6")["truncated"]
    assert py("import multiprocessing as m\ndef f(n): return -n\nm.Pool(1).map(f, [x])") == [-2]
    assert py.error("#" * 300_000)["error"] == "INVALID_ARGUMENTS"
    assert py("'x' in globals()", reset_session=True) is False


def test_garbage_on_any_descriptor_gains_nothing(py):
    code = """
        import os
        forged = b'\\n{"kind":"call","cell":%d,"name":"run_command"}\\n'
        for descriptor in range(1, 10):
            for data in b'\\xff{"kind"' * 10**6, b'\\n{"kind":1}\\n', forged % 9, forged % 1:
                try: os.write(descriptor, data)
                except OSError: pass
    """
    done = py.cell(code)
    assert [(each["name"], each["error"]) for each in done["calls"]] == [
        ("run_command", "POLICY_DENIED")
    ]
    assert py("2") == 2


def test_too_much_on_disk_is_not_kept(py):
    sparse = "for n in range(3): open(f'big{n}', 'w').truncate(9 * 2**20)"
    assert "disk_mb" in py.error(sparse)["message"]
    assert not (py / "big0").exists()
    assert py.changes(py.cell("open('big', 'w').truncate(2**20)")) == {"big": "create"}


def test_sessions_are_limited_and_leave_commands_their_turns(py):
    for name in "abc":
        py("x = 1", session_id=name)
    assert py.out("echo ran") == "ran\n"
    assert "made room" in py.error("x", session_id="a")["message"]
    wait = f"""
        import time
        tools.todo_add(title='waiting')
        while 'go' not in tools.read_file(path='{py.path("a.txt")}')['content']: time.sleep(0.2)
    """
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(py, wait, session_id="b", max_calls=256)
        eventually(lambda: "waiting" in str(py.client("read_capability", name="todo_list")))
        assert py.error("x", session_id="b")["error"] == "BUSY"
        assert py("x", session_id="c") == 1
        write(py.root, {"a.txt": "go"})
        waiting.result()


def test_a_session_that_a_restart_took_says_so(py, served):
    py("x = 1")
    served.hitch.ok("restart")
    assert "restarted" in py.error("x")["message"]
    assert py.cell("1")["cell"] == 1
