"""`hitch mcp`, with the SDK's own client and with raw lines."""

import asyncio
import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from support.appliance import CHECKOUT, eventually
from support.trees import SECRET


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def replies(hitch, text, *options):
    done = hitch.cli("mcp", *options, input=text)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_same_tools_under_the_same_policy(served, mode, version):
    project = served.project({"a.txt": "a", ".env": SECRET})
    program = StdioServerParameters(
        command=str(CHECKOUT / "scripts/hitch"), args=["mcp"], env=served.hitch.environment
    )
    script = ["sh", "-c", "echo b >a.txt; echo {} >.mcp.json"]

    async def use():
        async with Client(program, mode=mode) as client:
            assert client.protocol_version == version
            return (
                (await client.list_tools()).tools,
                await client.call_tool("read_file", {"path": project.path(".env")}),
                await client.call_tool("run_command", {"command": script, "cwd": project.path("")}),
            )

    tools, secret, ran = asyncio.run(use())
    over_http = served.client.rpc("tools/list")["tools"]
    assert [tool.name for tool in tools] == [tool["name"] for tool in over_http]
    assert "ACCESS_DENIED_SENSITIVE_FILE" in secret.content[0].text
    assert project.withheld(ran.structured_content) == {".mcp.json": "protected"}
    assert (project / "a.txt").read_text() == "b\n"


def test_bad_lines_are_answered_and_scopes_narrow(served):
    lines = ["{\n", "\r\n", "[]\n", "x" * 9_000_000 + "\n", request(1, "a\r\nb: c")]
    lines += [request(2, "tools/call", name="run_command", arguments={"command": ["true"]})]
    answers = replies(served.hitch, "".join(lines), "--scope", "workspace.read")
    assert [each["error"]["code"] for each in answers[:3]] == [-32700, -32600, -32600]
    by_id = {each["id"]: each for each in answers[3:]}
    assert by_id[1]["error"]["code"] == -32601
    assert "INSUFFICIENT_SCOPE" in by_id[2]["result"]["content"][0]["text"]
    assert served.hitch.cli("mcp", "--scope", "").returncode == 2


def test_it_outlasts_a_cancelled_call_a_stop_and_a_revoked_token(served):
    hitch, pipes = served.hitch, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [CHECKOUT / "scripts/hitch", "mcp"]
    with subprocess.Popen(command, env=hitch.environment, text=True, bufsize=1, **pipes) as relay:

        def ask(number):
            relay.stdin.write(request(number, "tools/call", name="list_workspaces"))
            answer = json.loads(relay.stdout.readline())
            assert answer["id"] == number
            return answer

        slow = {"command": ["sleep", "299"], "cwd": served.project().path("")}
        relay.stdin.write(request(1, "tools/call", name="run_command", arguments=slow))
        eventually(lambda: "sleep 299" in str(hitch.tool("execution_summary")))
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        relay.stdin.write(json.dumps(cancel) + "\n")
        assert "result" in ask(2)
        hitch.ok("off")
        assert "hitch up" in ask(3)["error"]["message"]
        hitch.up()
        assert not ask(4)["result"]["isError"]
        relay.stdin.write(request(5, "tools/call", name="execution_summary"))
        assert "sleep 299" in relay.stdout.readline()
