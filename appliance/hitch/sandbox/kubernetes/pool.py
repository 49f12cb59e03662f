"""Starts and fills pods ahead of need, so that a command waits for neither."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from hitch.common.errors import HitchError
from hitch.environments.installed import InstalledDependencies
from hitch.launcher.containers.pod import max_waiting_pods
from hitch.launcher.protocol import PodRequest
from hitch.policy.schema import SandboxPolicy
from hitch.sandbox.backend import SandboxSpec
from hitch.sandbox.kubernetes.connection import PodConnection
from hitch.sandbox.kubernetes.remote_copy import RemoteCopy
from hitch.sandbox.relay import start_thread
from hitch.sandbox.synced import choose_contents
from hitch.snapshots.copy_pool import CopyPool
from hitch.snapshots.project_files import ProjectFiles

# A project's pods wait for so long after its last command.
WAITING_MINUTES = 30
REFRESH_SECONDS = 60
# So that the work of replacing a pod does not delay the reply of a quick command.
REPLY_FIRST_SECONDS = 0.2


@dataclass(frozen=True)
class ProjectPod:
    """A pod for one project. Closing `stack` removes it."""

    connection: PodConnection
    files: ProjectFiles
    copy: RemoteCopy
    stack: ExitStack


_Key = tuple[str, tuple[str, ...], PodRequest]


@dataclass
class _WaitingPods:
    spec: SandboxSpec
    installed: InstalledDependencies
    pods: deque[Future[ProjectPod]] = field(default_factory=deque)
    used_at: float = 0.0

    def drop_failed(self) -> None:
        self.pods = deque(each for each in self.pods if not (each.done() and each.exception()))

    def refresh(self) -> None:
        self.drop_failed()
        self.pods = deque(_fill_in_background(each.result, self) for each in self.pods)

    def trim(self, count: int) -> None:
        while len(self.pods) > count:
            self.pods.pop().add_done_callback(_remove_pod)


class PodPool:
    """Keeps pods waiting for the projects that were used last. Each is taken only once."""

    def __init__(self, copies: CopyPool, limits: SandboxPolicy) -> None:
        self._copies, self._limits = copies, limits
        self._lock = threading.Lock()
        self._waiting: OrderedDict[_Key, _WaitingPods] = OrderedDict()

    def start(self) -> None:
        start_thread(self._keep_current)

    def start_pod(self, spec: SandboxSpec, installed: InstalledDependencies) -> ProjectPod:
        """Returns a new pod, which holds none of the project's files yet."""
        with ExitStack() as stack:
            borrowed = self._copies.borrow(spec.workspace, spec.project, keep=not spec.is_probe)
            files = stack.enter_context(borrowed)
            disk_mb = spec.workspace.policy.sandbox.disk_mb
            connection = PodConnection(_describe_pod(spec, installed), disk_mb, stack)
            cached = installed.layers[0] if connection.lease.has_dependencies else None
            stack.callback(files.remove_copy, copy := RemoteCopy(connection, cached))
            return ProjectPod(connection, files, copy, stack.pop_all())

    def take(self, spec: SandboxSpec, installed: InstalledDependencies) -> ProjectPod | None:
        """Returns a waiting pod, once it is filled. It may have died since."""
        with self._lock:
            if own := self._waiting.get(_make_key(spec, installed)):
                own.drop_failed()
            if not (own and (waiting := own.pods)):
                return None
            waiting.remove(first := next((each for each in waiting if each.done()), waiting[0]))
        return first.result()

    def discard(self, spec: SandboxSpec, installed: InstalledDependencies) -> None:
        with self._lock:
            if own := self._waiting.get(_make_key(spec, installed)):
                own.trim(0)

    def fill(self, spec: SandboxSpec, installed: InstalledDependencies) -> None:
        """Starts the pods that the project lacks, in the background."""
        spec, room = SandboxSpec(spec.workspace, spec.project), max_waiting_pods(self._limits)
        key = _make_key(spec, installed)
        with self._lock:
            own = self._waiting.setdefault(key, _WaitingPods(spec, installed))
            own.used_at = time.monotonic()
            self._waiting.move_to_end(key)
            outdated = {each for each in self._waiting if each[:2] == key[:2]} - {key}
            recent = [each for each in reversed(self._waiting) if each not in outdated][:room]
            for unwanted in self._waiting.keys() - set(recent):
                self._waiting.pop(unwanted).trim(0)
            share = min(self._limits.waiting, room // max(len(recent), 1))
            for each in self._waiting.values():
                each.trim(share)
            own.drop_failed()
            start = partial(self._start_later, spec, installed)
            while len(own.pods) < share:
                own.pods.append(_fill_in_background(start, own))

    def refresh(self, spec: SandboxSpec, installed: InstalledDependencies) -> None:
        """Sends the waiting pods what a command has just changed, in the background."""
        with self._lock:
            if own := self._waiting.get(_make_key(spec, installed)):
                own.refresh()

    def _start_later(self, spec: SandboxSpec, installed: InstalledDependencies) -> ProjectPod:
        time.sleep(REPLY_FIRST_SECONDS)
        return self.start_pod(spec, installed)

    def _keep_current(self) -> None:
        """Removes unused pods. The others get the owner's edits, and lose what is hidden now."""
        while True:
            time.sleep(REFRESH_SECONDS)
            oldest = time.monotonic() - WAITING_MINUTES * 60
            with self._lock:
                for key in [key for key, each in self._waiting.items() if each.used_at < oldest]:
                    self._waiting.pop(key).trim(0)
                for each in self._waiting.values():
                    each.refresh()


def _describe_pod(spec: SandboxSpec, installed: InstalledDependencies) -> PodRequest:
    services = installed.record.choices.services if installed.record else ()
    return PodRequest(
        build=installed.build_name,
        needs_environment=installed.environment is not None,
        # With `connect_to`, it reaches those of the job.
        has_services=bool(services) and not spec.loopback_of,
    )


def _make_key(spec: SandboxSpec, installed: InstalledDependencies) -> _Key:
    return spec.workspace.root.path, spec.project.parts, _describe_pod(spec, installed)


def _fill_in_background(
    get_pod: Callable[[], ProjectPod], project: _WaitingPods
) -> Future[ProjectPod]:
    filled: Future[ProjectPod] = Future()

    def fill() -> None:
        try:
            with ExitStack() as on_failure:
                on_failure.enter_context((pod := get_pod()).stack)
                contents = choose_contents(project.spec, project.installed)
                # While a rule file is invalid, the command that takes the pod reports it.
                with suppress(HitchError):
                    pod.files.fill(pod.copy, contents, poll=False)
                pod.copy.wait_until_filled()
                filled.set_result(replace(pod, stack=on_failure.pop_all()))
        except Exception as error:
            filled.set_exception(error)

    start_thread(fill)
    return filled


def _remove_pod(started: Future[ProjectPod]) -> None:
    if not started.exception():
        started.result().stack.close()
