"""Inputs far beyond what people bring. Run as a program, it tries each in a process of its own,
with little memory and processor time, and prints how each ended."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from hitch.common.errors import HitchError
from hitch.policy.load import load_owner_policy
from hitch.sandbox.classification import classify_changes
from hitch.snapshots.manifest import CopyManifest
from hitch.workspace.root import Root
from hitch.workspace.scanning import Scanner
from hitch_cli.agents import c2c
from hitch_cli.agents.install.config_file import AgentConfigFile
from support.local import Tools
from support.trees import write

MIB = 2**20
# On top of what the process has when the case starts. The bridge's container has 2 GiB.
MEMORY_BYTES = 400 * MIB
CPU_SECONDS = 10
ANSWERED = "answered"


def call(tool, files=dict, **arguments):
    """An argument that is a function is made only when the case runs."""

    def case(root):
        tools = Tools(root.parent / "state", write(root, files()))
        given = {name: each() if callable(each) else each for name, each in arguments.items()}
        return tools.outcome(tool, **given).data.get("error")

    return case


def patch(make):
    return call("apply_patch", lambda: {"a": "a\n"}, patch=make)


def policy(make):
    def case(root):
        load_owner_policy(str(write(root, {"policy.yaml": make()}) / "policy.yaml"), None, root)

    return case


def agents_file(name, make):
    def case(root):
        AgentConfigFile.read(write(root, {name: make()}) / name, ("mcp", "hitch")).with_entry(
            {"a": 1}
        )

    return case


def sparse(size, tool, **arguments):
    def case(root):
        os.truncate(write(root, {"big": "text\n" * 2000}) / "big", size)
        return call(tool, **arguments)(root)

    return case


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def aliases(first, next_level):
    """Each level names the one before it nine times."""
    levels = (f"&a{n + 1} " + next_level.format(f"*a{n}, " * 9) for n in range(12))
    return f"paths:\n  deny: [[&a0 {first}, {', '.join(levels)}]]\n"


def many_arguments(root):
    return call("read_file", **{f"a{n}": 0 for n in range(600_000)})(root)


def long_names():
    return {"a" * 250 + str(n): "text" for n in range(40)}


def deep_names():
    return {"a/" * 99 + str(n): "text" for n in range(40)}


def deep_copy(root):
    (root.parent / "copy" / ("a/" * 500)).mkdir(parents=True)
    workspace = Tools(root.parent / "state", root).workspace
    changes = CopyManifest(Root(str(root.parent / "copy"))).find_changes([""], frozenset())
    (reason,) = classify_changes(
        workspace, Scanner().scan(workspace.top()), changes
    ).withheld.values()
    return reason


def reply(text):
    c2c.find_message(text)


UPDATE = "*** Begin Patch\n*** Update File: a\n"
DELETE = [{"path": "big", "action": "delete"}]
# What to do in an empty workspace, and how that has to end.
CASES = {
    "millions of edits": (call("apply_patch", edits=lambda: [{}] * 2_500_000), "INVALID_ARGUMENTS"),
    "millions of paths": (call("read_files", paths=lambda: [0] * 4_000_000), "INVALID_ARGUMENTS"),
    "millions of words": (
        call("run_command", command=lambda: [0] * 4_000_000),
        "INVALID_ARGUMENTS",
    ),
    "unknown arguments": (many_arguments, "INVALID_ARGUMENTS"),
    "unknown fields": (
        call("apply_patch", edits=lambda: [{f"a{n}": 0 for n in range(600_000)}]),
        "INVALID_ARGUMENTS",
    ),
    "a deep argument": (call("read_file", path=lambda: nested(5000)), "INVALID_ARGUMENTS"),
    "a long path": (call("read_file", path=lambda: "a/" * 4_000_000), "INVALID_PATH"),
    "a deep path": (call("read_file", path="a/" * 200), "INVALID_PATH"),
    "a long workspace": (
        call("read_file", path="a", workspace=lambda: "a" * 8 * MIB),
        "INVALID_ARGUMENTS",
    ),
    "a large patch": (patch(lambda: UPDATE + "+a\n" * MIB), "PATCH_TOO_LARGE"),
    "many hunks": (patch(lambda: UPDATE + "@@\n+a\n" * 6000), "TOO_MANY_EDITS"),
    "a long hunk": (
        patch(lambda: UPDATE + " \n" * 199_000 + "-b\n*** End Patch"),
        "BASELINE_MISMATCH",
    ),
    "a hunk of blanks": (
        patch(lambda: UPDATE + "\n".join(["-b", *[""] * 2_000_000, "-b\n*** End Patch"])),
        "PATCH_TOO_LARGE",
    ),
    "a quoted name": (
        patch(lambda: '--- "' + "a" * 1_000_000 + "\n+++ b\n@@\n+a"),
        "INVALID_PATCH",
    ),
    "patching a huge file": (sparse(8192 * MIB, "apply_patch", edits=DELETE), "TOO_LARGE"),
    "reading a huge line": (sparse(450 * MIB, "read_file", path="big"), ANSWERED),
    "searching a long line": (
        call("search_workspace", lambda: {"a": "ab" * 10 * MIB}, query="ab"),
        ANSWERED,
    ),
    "a deep working copy": (deep_copy, "path cannot be made"),
    "many files": (
        call("list_directory", lambda: dict.fromkeys(map(str, range(3000)), "")),
        ANSWERED,
    ),
    "a huge regex": (
        call("search_workspace", long_names, query="((a{999}){999}){999}", regex=True),
        "INVALID_ARGUMENTS",
    ),
    "a backtracking regex": (
        call("search_workspace", lambda: {"a": "a" * 9999}, query="(a+)+b", regex=True),
        ANSWERED,
    ),
    "many braces": (call("list_directory", glob="{a,b}" * 200), "INVALID_ARGUMENTS"),
    "many wildcards": (call("list_directory", glob="*a" * 200), "INVALID_ARGUMENTS"),
    "a backtracking glob": (call("list_directory", long_names, glob="*a*a*a*b"), ANSWERED),
    "a deep glob": (
        call("search_workspace", deep_names, query="text", glob="**/a/**/a/**/a/**/b"),
        ANSWERED,
    ),
    "a backtracking denial": (
        call("list_directory", lambda: long_names() | {".c2cignore": "*a*a*a*b"}),
        ANSWERED,
    ),
    "a backtracking .gitignore": (
        call("list_directory", lambda: long_names() | {".gitignore": "*a" * 20 + "b"}),
        ANSWERED,
    ),
    "a large .c2cignore": (
        call("list_directory", lambda: {".c2cignore": "a\n" * MIB}),
        "POLICY_INVALID",
    ),
    "a deep .c2c.json": (
        call("list_directory", lambda: {".c2c.json": "[" * 60_000}),
        "POLICY_INVALID",
    ),
    "a deep package.json": (call("workspace_info", lambda: {"package.json": "[" * MIB}), ANSWERED),
    "a dotted pyproject.toml": (
        call("workspace_info", lambda: {"pyproject.toml": "a." * 100_000 + "a=1"}),
        ANSWERED,
    ),
    "YAML aliases": (policy(lambda: aliases("[a]", "[{}]")), "POLICY_INVALID"),
    "YAML merges": (policy(lambda: aliases("{a: 1}", "{{<<: [{}]}}")), "POLICY_INVALID"),
    "a YAML cycle": (policy(lambda: "paths: &a {deny: [*a], paths: *a}"), "POLICY_INVALID"),
    "deep YAML": (policy(lambda: "a: " + "[" * 600), "POLICY_INVALID"),
    "large YAML": (policy(lambda: "#" * MIB), "POLICY_INVALID"),
    "a deep agent's JSON": (agents_file("a.json", lambda: "[" * 1_000_000), "AGENT_CONFIG_INVALID"),
    "a deep agent's TOML": (
        agents_file("a.toml", lambda: "a=" + "[" * 1_000_000),
        "AGENT_CONFIG_INVALID",
    ),
    "comments that never end": (
        agents_file("a.json", lambda: "/* " * 300_000),
        "AGENT_CONFIG_INVALID",
    ),
    "a long reply": (lambda _: reply("[C2C]" + " _`" * 3 * MIB), ANSWERED),
}


def ending(case):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    memory = pages * resource.getpagesize() + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (memory, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (root := Path(folder, "workspace")).mkdir()
        try:
            return case(root) or ANSWERED
        except HitchError as error:
            return error.code


def main():
    for name in sys.argv[1:] or CASES:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            print(json.dumps([name, ending(CASES[name][0]), time.process_time()]), flush=True)
        except Exception as error:
            print(json.dumps([name, repr(error)[:200], time.process_time()]), flush=True)
        os._exit(0)


if __name__ == "__main__":
    main()
