"""`scripts/survey FOLDER`: builds each checkout in FOLDER with hitch, and runs its tests.

Each gets `hitch env build --yes`, then the first test command of `workspace_info`. If that fails,
it gets one approved `request_build`, and another try. The proposal is what the project
suggests, what the failure's hint asks for, and its hidden files that git tracks.
What still fails is run without hitch.
"""

import argparse
import json
import re
import signal
import tempfile
import time
from pathlib import Path

import docker

from support.appliance import Hitch
from survey.plain import run_plain
from survey.results import HEADING, Trial, compare_failures, count_skipped, format_row, list_failed

HINTED = re.compile(r'Call request_build\((services|toolchains|packages|extras)=(\[[\w", .-]+\])\)')


class Survey:
    def __init__(self, hitch, options):
        self.hitch, self.options, self.client = hitch, options, hitch.connect()
        self.proposals = json.loads(options.proposals.read_text()) if options.proposals else {}

    def try_project(self, root):
        trial, started = Trial(), time.monotonic()
        done = self.hitch.cli("env", "build", "--yes", cwd=root)
        self.keep(root, "build", done.stderr + done.stdout)
        trial.build = "failed" if done.returncode else f"{time.monotonic() - started:.0f} s"
        info = self.client("workspace_info", path=root.name)
        test = next((each for each in info["commands"] if each["purpose"] == "test"), None)
        trial.command = " ".join(test["command"]) if test else "none"
        if test and not done.returncode:
            trial.at_once = trial.passes = self.run_tests(root, test, trial, "first")
        if not trial.passes:
            proposal = dict(self.proposals.get(root.name, info["sandbox"].get("suggested", {})))
            for key, names in HINTED.findall(trial.hint):
                proposal[key] = sorted({*proposal.get(key, ()), *json.loads(names)})
            proposal |= {"fixtures": ["."]} if "Git tracks these hidden" in done.stderr else {}
            is_built = not done.returncode
            if proposal:
                trial.proposal = dict(proposal)
                if command := proposal.pop("command", None):
                    test = (test or {"cwd": root.name}) | {"command": command}
                is_built = self.propose(root, proposal)
                trial.passes = bool(is_built and test) and self.run_tests(
                    root, test, trial, "second"
                )
            if is_built and test and not trial.passes:
                self.compare(root, test, trial)
        self.hitch.cli("env", "reset", cwd=root)
        return trial

    def propose(self, root, arguments):
        asked = self.client("request_build", path=root.name, **arguments)
        done = self.hitch.cli("approve", asked["approvalId"], "--yes")
        self.keep(root, "proposal", done.stderr + done.stdout)
        return done.returncode == 0

    def compare(self, root, test, trial):
        cwd = str(Path(test["cwd"]).relative_to(root.name))
        code, output = run_plain(self.hitch, root, test["command"], cwd, self.options.seconds)
        self.keep(root, "plain", f"{output}\nexit {code}")
        trial.only_in_hitch = compare_failures(trial.failed, code, output)

    def run_tests(self, root, test, trial, label):
        limits = {"timeout_ms": self.options.seconds * 1000, "keep_changes": False}
        started = self.client("run_command", command=test["command"], cwd=test["cwd"], **limits)
        result = self.client.finished(started)
        output, page = "", {"nextOffset": 0, "hasMore": True}
        while page["hasMore"]:
            page = self.client("read_job", job_id=result["jobId"], offset=page["nextOffset"])
            output += page["stdout"] + page["stderr"]
        self.keep(root, label, f"{output}\nexit {result['exitCode']}\nhint: {result['hint']}")
        trial.failed = set() if result["exitCode"] == 0 else list_failed(output)
        trial.skipped, trial.hint = count_skipped(output), result["hint"] or ""
        return result["exitCode"] == 0

    def keep(self, root, label, text):
        if self.options.logs:
            self.options.logs.mkdir(exist_ok=True)
            (self.options.logs / f"{root.name}.{label}.log").write_text(text)


def main():
    parser = argparse.ArgumentParser(prog="scripts/survey", description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder of checkouts, which hitch will serve")
    parser.add_argument("names", nargs="*", help="only these checkouts")
    parser.add_argument("--proposals", type=Path, help="JSON: request_build's arguments, by name")
    parser.add_argument("--logs", type=Path, help="a folder for the output of each step")
    parser.add_argument("--seconds", type=int, default=600, help="the limit for one run of tests")
    options = parser.parse_args()
    folder = options.folder.resolve()
    roots = [folder / name for name in options.names] or [g.parent for g in folder.glob("*/.git")]
    # So that the instance is removed then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as state:
        hitch, trials = Hitch(Path(state), docker.from_env()), []
        try:
            hitch.up(folder)
            survey = Survey(hitch, options)
            print(HEADING, flush=True)
            for root in sorted(roots):
                trials.append(survey.try_project(root))
                print(format_row(root.name, trials[-1]), flush=True)
        finally:
            hitch.purge()
    at_once, passing = sum(each.at_once for each in trials), sum(each.passes for each in trials)
    print(f"\nOf {len(trials)}, {at_once} pass at once, and {passing} after at most one proposal.")


main()
