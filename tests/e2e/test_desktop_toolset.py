"""A model uses a real Tk program on its job's display."""

import base64
import json
import zlib

from support.appliance import eventually
from support.trees import repository, write

POLICY = "{toolsets: [desktop, codex], sandbox: {packages: [python3-tk]}}"
PROGRAM = """
import json, tkinter

top, seen = tkinter.Tk(), []
entry = tkinter.Entry(top, background="#102030")
entry.pack(fill="both", expand=True)
for name in ("Double-1", "3", "4", "B2-Motion"):
    entry.bind(f"<{name}>", lambda _, name=name: seen.append(name) or "break")
entry.bind("<Return>", lambda _: entry.configure(background="#ff8000"))
entry.bind("<Control-q>", lambda _: top.quit())
top.mainloop()
json.dump([entry.get(), sorted(set(seen))], open("seen.json", "w"))
"""
AT = {"x": 600, "y": 100}
# More characters than there are spare keys, and then some of them again.
TEXT = "Zoë <A+b> " + "".join(map(chr, range(0x4E00, 0x4E00 + 150))) + "一ë"


def act(call, **arguments):
    return call("call_capability", name="computer_act", arguments=arguments)


def read_colour(client):
    look = {"name": "computer_observe", "arguments": {"region": AT | {"width": 8, "height": 8}}}
    _, image = client.rpc("tools/call", name="read_capability", arguments=look)["content"]
    png = base64.b64decode(image["data"])
    return zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])[1:4].hex()


def test_a_tk_program_is_seen_and_used_by_its_own_grant_alone(tmp_path, hitch):
    root = repository(tmp_path / "app", {"gui/app.py": PROGRAM})
    hitch.environment.pop("CODEX_HOME", None)
    codex = write(hitch.home / ".codex", {"auth.json": "{}", "sessions/2026/a": ""})
    hitch.up(root, policy=POLICY)
    client, stranger = hitch.connect(), hitch.connect()

    job = act(client, command=["python3", "app.py"], cwd="gui")["jobId"]
    eventually(lambda: read_colour(client) == "102030")
    steps = [
        {"action": "click", "count": 2, **AT},
        {"action": "click", "button": "right", **AT},
        {"action": "scroll", "direction": "up", **AT},
        {"action": "drag", "button": "middle", "to_x": 50, "to_y": 700, **AT},
        {"action": "type", "text": f"{TEXT}!"},
        {"action": "key", "key": "Backspace"},
        {"action": "key", "key": "Enter"},
    ]
    assert act(client, steps=steps)["pointer"] == [50, 700]
    eventually(lambda: read_colour(client) == "ff8000")

    typing = [{"action": "type", "text": "never"}]
    unknown = [*typing, {"action": "key", "key": "ctrl+nothing"}]
    assert "Step 2" in act(client.error, steps=unknown)["message"]
    assert act(stranger.error, steps=typing, job_id=job)["error"] == "NOT_FOUND"
    assert job not in str(stranger.error("read_capability", name="computer_observe"))
    write(root, {"gui/.c2c.json": '{"chatgptMode": "write"}'})
    assert act(client.error, steps=typing)["error"] == "MODE_DISABLED"
    (root / "gui/.c2c.json").unlink()

    (display,), (bridge,) = hitch.containers("display"), hitch.containers("bridge")
    (sandbox,) = hitch.sandboxes_running("app.py")
    assert display.attrs["HostConfig"]["NetworkMode"] == f"container:{sandbox}"
    assert {m["Destination"] for m in display.attrs["Mounts"]} == {"/hitch/io", "/etc/hosts"}
    binds = {m["Source"]: m["RW"] for m in bridge.attrs["Mounts"] if m["Type"] == "bind"}
    assert binds == {str(root): True, str(codex / "sessions"): False}
    assert client("read_capability", name="codex_sessions") == {"sessions": []}

    act(client, steps=[{"action": "key", "key": "Ctrl+Q"}])
    assert client("read_job", job_id=job)["exitCode"] == 0
    seen = json.loads((root / "gui/seen.json").read_text())
    assert seen == [TEXT, ["3", "4", "B2-Motion", "Double-1"]]
    eventually(lambda: not hitch.containers("display"))
