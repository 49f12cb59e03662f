"""The browser that shows one job's pages. They are hostile, so it holds nothing worth taking."""

from hitch.containers.sandbox import IO
from hitch.containers.services import PYTHON
from hitch.containers.spec import ContainerSpec, Mount
from hitch.settings import Settings

# The FIFOs by which it is driven. A port would be open to the job, and so would an abstract socket.
ORDERS, ANSWERS = "orders", "answers"
MEMORY_MB = 1536

# The shell stays as process 1, and reaps what Chromium leaves behind.
_DRIVER = f"{' '.join(PYTHON)} hitch.browser.preview <{IO}/{ORDERS} >{IO}/{ANSWERS}; exit"


def preview_spec(
    settings: Settings, image: str, user: str, sandbox: str, io: Mount
) -> ContainerSpec:
    """`sandbox` is the id of the job's container."""
    return ContainerSpec(
        instance=settings.instance,
        role="preview",
        image=image,
        command=("/bin/sh", "-c", _DRIVER),
        user=user,
        # The job's loopback, which is all the network that the job has. Not its files or processes.
        network=f"container:{sandbox}",
        environment={"HOME": "/tmp"},
        # Two FIFOs in a read-only folder. No workspace, no state, no socket, and no profile.
        mounts=(io,),
        # The empty profile, and Chromium's shared memory.
        scratch={"/tmp": 512},
        memory_mb=MEMORY_MB,
        cpus=settings.policy.sandbox.cpus,
        processes=1024,
        # It runs the project's code, so it gets no weaker a runtime than commands do.
        runtime=settings.policy.sandbox.runtime,
    )
