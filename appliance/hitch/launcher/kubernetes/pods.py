"""Starts pods, says why one has failed, and sees to it that none is left behind."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hitch.launcher.backends import activity
from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.containers.environment import ProjectEnvironment
from hitch.launcher.containers.pod import (
    AGENT_COMMAND,
    INIT_STEP_LABEL,
    KILL_COMMAND,
    ClusterFolder,
    PodContents,
    max_pods,
    pod_spec,
)
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch.launcher.kubernetes.api import CALL_SECONDS, ApiRefusal, ClusterApi, ExecStream
from hitch.launcher.protocol import POD_START_SECONDS, PodRequest, SandboxActivity
from hitch.policy.settings import Settings

SWEEP_SECONDS = 60
# How often a sweep is tried while the API server does not answer.
RETRY_SECONDS = 2
# A pod's status follows what happens on its node by about this long.
STATUS_SECONDS = 3
# A cluster may be adding a node.
UNSCHEDULED_SECONDS = 120
SETUP_ATTEMPTS = 3
# How long a request waits while the instance has all the pods that it may.
ROOM_SECONDS = 30
POLICY_CHECK_SECONDS = 2

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")

log = logging.getLogger("hitch.launcher")

_connect = lru_cache(maxsize=1)(ClusterApi.of)


@dataclass(frozen=True)
class StartedPod:
    slot: str
    contents: PodContents
    agent: ExecStream


class PodLauncher:
    """Any thread may call it."""

    def __init__(self, settings: Settings, folder: ClusterFolder) -> None:
        self._settings, self._folder = settings, folder
        self._limits = settings.policy.sandbox
        self._room = threading.Semaphore(max_pods(self._limits))
        # The slots whose pods are wanted. Every other pod of this instance is removed.
        self._held: set[str] = set()
        # Of those, the ones that only the network policy confines, each with why it was removed.
        self._confined: dict[str, str | None] = {}
        self._needs_sweep = threading.Event()
        threading.Thread(target=self._keep_checking_policies, daemon=True).start()
        threading.Thread(target=self._keep_sweeping, daemon=True).start()

    @property
    def _api(self) -> ClusterApi:
        """`hitch up` may have renewed the token."""
        return _connect(self._folder.read_access(), self._limits.kubernetes.namespace)

    @contextmanager
    def start(self, request: PodRequest) -> Iterator[StartedPod]:
        """Yields a pod whose agent runs, and afterwards removes it."""
        contents, slot = self._choose_contents(request), secrets.token_hex(8)
        if not self._room.acquire(timeout=ROOM_SECONDS):
            raise LaunchRefused(f"this hitch has its limit of {max_pods(self._limits)} pods")
        self._held.add(slot)
        if not contents.has_init_step:
            self._confined[slot] = None
        try:
            spec = pod_spec(self._settings, self._folder.read_access(), _name(slot), contents)
            self._api.call("POST", self._api.pods, spec)
            self._wait_until_running(slot)
            with closing(self._api.run(_name(slot), "agent", AGENT_COMMAND)) as agent:
                yield StartedPod(slot, contents, agent)
        finally:
            self._held.remove(slot)
            self._confined.pop(slot, None)
            try:
                self._delete(_name(slot))
            except OSError:
                self._needs_sweep.set()
            self._room.release()

    def kill_command(self, slot: str) -> None:
        with closing(self._run_in_sandbox(slot, KILL_COMMAND)) as stream:
            stream.read_all(b"", CALL_SECONDS, 1)

    def inspect(self, slot: str) -> SandboxActivity:
        command = activity.make_listing_command("/proc", is_inside=True)
        with closing(self._run_in_sandbox(slot, tuple(command))) as stream:
            untrusted = stream.read_all(b"\n", activity.INSPECT_SECONDS, activity.MAX_LISTING_BYTES)
        return activity.parse_listing(untrusted)

    def explain_loss(self, slot: str) -> str:
        """Says why a pod's stream has ended."""
        self._require_held(slot)
        if problem := self._confined.get(slot):
            return problem
        deadline = time.monotonic() + STATUS_SECONDS
        while time.monotonic() < deadline:
            try:
                pod = self._api.call("GET", f"{self._api.pods}/{_name(slot)}")
            except ApiRefusal as refusal:
                return "the pod was deleted" if refusal.status == 404 else str(refusal)
            if problem := _find_disruption(pod):
                return problem
            time.sleep(0.25)
        return "the connection to the pod was lost"

    def require_no_traffic_allowed(self) -> None:
        """The agent can try only a few addresses, and would miss a rule that opens another."""
        path = f"/apis/networking.k8s.io/v1/namespaces/{self._api.namespace}/networkpolicies"
        denied: set[str] = set()
        for policy in self._api.call("GET", path)["items"]:
            if policy["spec"].get("ingress") or policy["spec"].get("egress"):
                name = policy["metadata"]["name"]
                raise LaunchRefused(f"the namespace's network policy {name} allows some traffic")
            denied.update(() if policy["spec"]["podSelector"] else policy["spec"]["policyTypes"])
        if denied != {"Ingress", "Egress"}:
            problem = "the namespace has no network policy that denies all traffic; the owner has "
            raise LaunchRefused(f"{problem}to apply `hitch kubernetes manifests`")

    def close(self) -> None:
        with suppress(OSError):
            self._api.call("DELETE", self._api.pods, labelSelector=self._selector)

    def _choose_contents(self, request: PodRequest) -> PodContents:
        pushed = self._folder.read_build(request.build) if request.build else None
        if request.needs_environment and not pushed:
            problem = "the registry lacks the project's environment; the owner has to run "
            raise LaunchRefused(f"{problem}`hitch images push`")
        namespace = self._api.call("GET", f"/api/v1/namespaces/{self._api.namespace}")
        has_init_step = namespace["metadata"].get("labels", {}).get(INIT_STEP_LABEL) == "true"
        if not has_init_step:
            self.require_no_traffic_allowed()
        return PodContents(
            environment=pushed.environment if pushed else ProjectEnvironment(),
            dependencies_image=pushed.dependencies_image if pushed else None,
            has_services=request.has_services,
            has_init_step=has_init_step,
        )

    def _wait_until_running(self, slot: str) -> None:
        started, waiting_for = time.monotonic(), ""
        # Short watches, since an unscheduled pod has no events by which to check the time.
        while (waited := time.monotonic() - started) < POD_START_SECONDS:
            if waiting_for and waited > UNSCHEDULED_SECONDS:
                raise LaunchRefused(f"no node can take the pod: {waiting_for}")
            for change, pod in self._api.watch_pod(_name(slot), 10):
                if change == "ERROR":
                    break
                if problem := _find_disruption(pod) or _find_start_failure(pod):
                    raise LaunchRefused(problem)
                if pod["status"].get("phase") == "Running":
                    return
                waiting_for = _read_condition(pod, "PodScheduled", "False")
            self._require_progress(slot)
        raise LaunchRefused(f"the pod did not start within {POD_START_SECONDS} seconds")

    def _require_progress(self, slot: str) -> None:
        """A node that cannot set a pod up says so only in events, and tries again for ever."""
        path = f"/api/v1/namespaces/{self._api.namespace}/events"
        selector = f"involvedObject.name={_name(slot)},reason=FailedCreatePodSandBox"
        events = self._api.call("GET", path, fieldSelector=selector)["items"]
        if sum(each.get("count", 1) for each in events) >= SETUP_ATTEMPTS:
            raise LaunchRefused(f"the node cannot set the pod up: {events[-1]['message'][-300:]}")

    def _run_in_sandbox(self, slot: str, command: tuple[str, ...]) -> ExecStream:
        self._require_held(slot)
        return self._api.run(_name(slot), "sandbox", command)

    def _require_held(self, slot: str) -> None:
        if slot not in self._held:
            raise LaunchRefused("that sandbox is not leased")

    @property
    def _selector(self) -> str:
        return f"{INSTANCE_LABEL}={self._folder.read_access().pod_label}"

    def _delete(self, name: str) -> None:
        try:
            self._api.call("DELETE", f"{self._api.pods}/{name}")
        except ApiRefusal as refusal:
            if refusal.status != 404:
                raise

    def _keep_checking_policies(self) -> None:
        while True:
            time.sleep(POLICY_CHECK_SECONDS)
            if slots := self._held.copy() & self._confined.copy().keys():
                with suppress(OSError, ValueError):  # The next check tries again.
                    self._remove_if_exposed(slots)

    def _remove_if_exposed(self, slots: set[str]) -> None:
        try:
            self.require_no_traffic_allowed()
        except LaunchRefused as refusal:
            for slot in slots:
                self._confined[slot] = str(refusal)
                self._delete(_name(slot))

    def _keep_sweeping(self) -> None:
        """Removes the pods of an earlier launcher, and those whose removal has failed."""
        while True:
            self._needs_sweep.clear()
            try:
                pods = self._api.call("GET", self._api.pods, labelSelector=self._selector)["items"]
                wanted = set(map(_name, self._held.copy()))
                for name in {each["metadata"]["name"] for each in pods} - wanted:
                    self._delete(name)
            except (OSError, ValueError) as error:
                log.debug("The pods could not be swept: %s", error)
                time.sleep(RETRY_SECONDS)
            else:
                self._needs_sweep.wait(SWEEP_SECONDS)


def _name(slot: str) -> str:
    return f"hitch-{slot}"


def _read_condition(pod: Any, kind: str, status: str) -> str:
    conditions = pod["status"].get("conditions", ())
    found = (each for each in conditions if (each["type"], each["status"]) == (kind, status))
    return next((each.get("message") or each.get("reason", kind) for each in found), "")


def _list_containers(pod: Any) -> list[Any]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _find_end(container: Any) -> Any:
    return container["state"].get("terminated") or container["lastState"].get("terminated")


def _find_disruption(pod: Any) -> str | None:
    """Returns what the cluster has done to a pod, if anything."""
    if pod["status"].get("reason"):
        return f"the pod was ended by its node: {pod['status'].get('message')}"
    if message := _read_condition(pod, "DisruptionTarget", "True"):
        return f"the pod was evicted: {message}"
    if "deletionTimestamp" in pod["metadata"]:
        return "the pod was deleted"
    for container in _list_containers(pod):
        if (_find_end(container) or {}).get("reason") == "OOMKilled":
            return f"the pod's {container['name']} was killed for going over its memory limit"
    return None


def _find_start_failure(pod: Any) -> str | None:
    for container in _list_containers(pod):
        name, waiting = container["name"], container["state"].get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            problem = f"the node cannot pull {container['image']}; `hitch images push` pushes it"
            return f"{problem} again. The node says: {waiting.get('message', '')[-300:]}"
        if waiting.get("reason") in _START_FAILURES:
            return f"the pod's {name} cannot start: {waiting.get('message')}"
        end, is_first = _find_end(container), name in ("network", "proof")
        if end and end["exitCode"] and is_first and end.get("message"):
            return str(end["message"]).strip().rpartition("\n")[2]
        if end and (end["exitCode"] or not (is_first or name == "files")):
            return f"the pod's {name} ended as it started, with exit code {end['exitCode']}"
    return None
