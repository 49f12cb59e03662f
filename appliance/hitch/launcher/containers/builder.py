"""The container in which dependencies are installed. Only the owner's command line starts one."""

from hitch.launcher.containers.sandbox import HOME, WORK_DIR
from hitch.launcher.containers.services import copy_mount, resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.launcher.protocol import BUILD_COPY
from hitch.policy.settings import Settings

ROLE = "builder"
MINUTES = 60
RESERVE_KB = 64 * 1024
# The exit codes by which process 1 says why it ended the build.
OUT_OF_TIME = 124
OUT_OF_DISK = 28

# Process 1. It ends the build also when the command line has died, and nobody else would.
SUPERVISOR_SCRIPT = f"""
left={MINUTES * 60}
while [ $((left -= 1)) -gt 0 ]; do
  sleep 1
  df -Pk {WORK_DIR} /tmp | while read -r _ _ _ free _; do
    case $free in *[!0-9]*) ;; *) [ "$free" -gt {RESERVE_KB} ] || exit {OUT_OF_DISK} ;; esac
  done
  [ $? -ne {OUT_OF_DISK} ] || exit {OUT_OF_DISK}
done
exit {OUT_OF_TIME}
"""


def builder_spec(settings: Settings, user: str) -> ContainerSpec:
    limits = settings.policy.sandbox
    return ContainerSpec(
        instance=settings.instance,
        role=ROLE,
        name=resource_name(settings.instance, ROLE),
        # What is installed has to run in a sandbox, so it is made in the same image and place.
        image=settings.sandbox_image,
        command=("/bin/sh", "-c", SUPERVISOR_SCRIPT),
        user=user,
        network=limits.build_network,
        # An index's login is given to each step, so that no inspection of the container shows it.
        environment={"HOME": HOME, "USER": "sandbox", "LANG": "C.UTF-8", "NO_COLOR": "1"},
        mounts=(
            # A copy of the permitted files. Neither the project nor any other layer is here.
            copy_mount(settings.instance, BUILD_COPY.name, WORK_DIR),
            # Downloads are too large for memory. They go with the container: no cache is shared.
            Mount("volume", "", "/tmp"),
        ),
        # The logins are written here, and so never to a disk.
        scratch={HOME: limits.scratch_mb},
        scratch_runs_programs=True,
        memory_mb=limits.memory_mb,
        cpus=limits.cpus,
        processes=limits.processes,
        file_mb=limits.file_mb,
        runtime=limits.runtime,
    )
