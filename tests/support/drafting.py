"""A bridge in this process with drafts, its chats, and what the owner does with them."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from hitch.common.errors import HitchError
from hitch.drafts import review
from hitch.drafts.branch import plan_branch, take_as_branch
from support.plain_sandbox import plain_sandbox_tools
from support.trees import SECRET, git, repository

LINES = "".join(f"line {number}\n" for number in range(1, 21))
FILES = {"a.txt": LINES, "src/b.txt": "b\n", ".gitignore": "build/\n", ".env": SECRET}


def make_project(root, files=FILES):
    repository(root, files)
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    return root


def edited(number, text="changed", lines=LINES):
    return lines.replace(f"line {number}\n", f"{text}\n")


@contextmanager
def drafting(folder, root, **arguments):
    with plain_sandbox_tools(folder, root, **arguments) as tools:
        tools.caller = replace(tools.caller, name="ChatGPT", conversation="chat1")
        yield Bridge(tools)


class Bridge:
    def __init__(self, tools):
        self.tools, self.error = tools, tools.error

    def __call__(self, tool, /, **arguments):
        return self.tools(tool, **arguments)

    def chat(self, conversation, **more):
        """Makes the later calls another chat's."""
        self.tools.caller = replace(self.tools.caller, conversation=conversation, **more)

    def open(self, name="work", **arguments):
        return self("draft", action="open", name=name, **arguments)

    def sh(self, script, **arguments):
        """Returns the output of a script that must succeed, with nothing withheld."""
        done = self.tools.sh(f"set -e; {script}", **arguments)
        assert (done["exitCode"], done["withheld"]) == (0, []), done
        return done["stdout"]

    def write(self, path, text, **arguments):
        return self.sh(f"mkdir -p $(dirname {path}); cat >{path}", stdin=text, **arguments)

    def read(self, path, **arguments):
        return self("read_file", path=path, **arguments)["content"]

    def draft(self, name="work"):
        return self.tools.services.drafts.find(self.tools.workspace, name)

    def review(self, name="work"):
        return review.review_draft(self.draft(name))

    def apply(self, name="work", paths=None):
        return review.apply_draft(self.draft(name), self.review(name).digest, paths)

    def plan(self, name="work", branch=None):
        with plan_branch(self.draft(name), branch) as plan:
            return plan.describe()

    def branch(self, name="work", branch="taken", digest=None):
        digest = digest or self.plan(name, branch)["digest"]
        return take_as_branch(self.draft(name), branch, digest, self.tools.services.audit).tip


def refusal(work, *arguments, **keywords):
    with pytest.raises(HitchError) as raised:
        work(*arguments, **keywords)
    return f"{raised.value.code}: {raised.value.message} {raised.value.hint}"
