"""Other ways to run a command in a container. None of them masks a secret or has a gate."""

import subprocess
import sys
from functools import partial

from bench.cache import packages
from bench.commands import paced, run, warm
from bench.rows import faster

ROUNDS = 7
# What it needs, `docker` and `pydantic`, is among our own pins.
LLM_SANDBOX = "llm-sandbox==0.3.46"


def measure(stage):
    sys.path.append(str(packages(LLM_SANDBOX)))
    from llm_sandbox import SandboxSession

    session = partial(
        SandboxSession,
        client=stage.engine,
        image=stage.image,
        keep_template=True,
        # Both are in its favour: no virtual environment is made, and no stop is waited for.
        skip_environment_setup=True,
        runtime_configs={
            "stop_signal": "SIGKILL",
            "command": "sh",
            "network_mode": "none",
            "volumes": [f"{stage.small}:/sandbox"],
        },
    )

    def in_session(opened):
        assert opened.execute_command("true").exit_code == 0

    def in_new_session():
        with session() as opened:
            in_session(opened)

    with stage.serving(stage.small) as (hitch, client), session() as kept:
        warm(hitch, client)
        execute = ["docker", "exec", kept.container.id, "true"]
        peers = {
            "`docker exec`, in a container that is kept": partial(
                subprocess.run, execute, check=True
            ),
            "`llm-sandbox`, in a session that is kept": partial(in_session, kept),
            "`llm-sandbox`, in a new session": in_new_session,
        }
        ours, *theirs = paced(ROUNDS, partial(run, client, "true"), *peers.values())
    for name, sample in zip(peers, theirs, strict=True):
        yield faster("`true` on 1,000 files", ours, name, sample)
