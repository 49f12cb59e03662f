"""Commands, beside plain containers."""

import time

from bench.rows import faster
from bench.timing import interleaved


def trivial(stage):
    with stage.serving(stage.small) as (_, client):
        works = (
            lambda: client("run_command", command=["true"]),
            lambda: stage.docker_run(stage.small, "true"),
        )
        interleaved(1, *works)
        ours, plain = interleaved(10, *works, between=lambda: time.sleep(1))
    yield faster("`true` on 1,000 files", ours, "`docker run --rm`", plain, 25)
