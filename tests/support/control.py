"""`hitch control-plane`, started and called as a local agent would: JSON-RPC lines on stdio."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import Future

from hitch_cli.agents.consult.calls import AgentCall
from hitch_cli.agents.consult.server import TOOLS, run_tool
from support.appliance import CHECKOUT
from support.client import Calls


class Agent(Calls):
    """A context manager. Any thread may call it. `hitch` gives the environment."""

    def __init__(self, hitch, cwd, *options, env=None):
        self.process = subprocess.Popen(
            [CHECKOUT / "scripts/hitch", "control-plane", *map(str, options)],
            cwd=cwd,
            env=hitch.environment | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.notifications = []
        self._numbers, self._pending, self._lock = itertools.count(1), {}, threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        client = {"name": "test", "version": "1"}
        self.greeting = self.rpc(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client
        )
        self._write({"method": "notifications/initialized"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Closes stdin, and gives the exit code."""
        self.process.stdin.close()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stdout.close()

    def request(self, method, **params):
        """A future of the whole response. Its `id` is the request's."""
        future = Future()
        future.id = next(self._numbers)
        self._pending[future.id] = future
        params["_meta"] = {"progressToken": future.id}
        self._write({"id": future.id, "method": method, "params": params})
        return future

    def start(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def cancel(self, future):
        self._write({"method": "notifications/cancelled", "params": {"requestId": future.id}})

    def rpc(self, method, **params):
        response = self.request(method, **params).result()
        assert "result" in response, response
        return response["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.rpc("tools/list")["tools"]}

    def result(self, tool, **arguments):
        """MCP's own result, whose `content` has the images."""
        return self.rpc("tools/call", name=tool, arguments=arguments)

    def outcome(self, tool, **arguments):
        result = self.result(tool, **arguments)
        return result.get("isError", False), json.loads(result["content"][0]["text"])

    def _write(self, message):
        with self._lock:
            self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            self.process.stdin.flush()

    def _read(self):
        for line in self.process.stdout:
            message = json.loads(line)
            if "id" in message:
                self._pending.pop(message["id"]).set_result(message)
            else:
                self.notifications.append(message)
        for future in list(self._pending.values()):
            future.set_exception(EOFError("the control plane has ended"))


class InProcess(Calls):
    """The same tools with no process to start, on the `driver` given or the instance's own."""

    def __init__(self, session, driver=None):
        self.session, self.driver = session, driver

    def outcome(self, tool, **arguments):
        call = AgentCall(self.session)
        if self.driver:
            vars(call)["driver"] = self.driver
        (found,) = (each for each in TOOLS if each.name == tool)
        outcome = run_tool(call, found, arguments)
        if outcome.on_delivery:
            outcome.on_delivery()
        return outcome.is_error, outcome.data
