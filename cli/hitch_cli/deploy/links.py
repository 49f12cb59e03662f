"""Private networks that let one instance's bridge call another's on the same engine.

Each has those two members and no route out. Only the engine records them, so either instance finds
them again when it creates a new bridge.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from docker import APIClient
from docker.errors import NotFound

from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL, ROLE_LABEL
from hitch.policy.settings import PUBLIC_PORT

CALLER_LABEL = "dev.hitch.link.caller"
CALLED_LABEL = "dev.hitch.link.called"


@dataclass(frozen=True)
class InstanceLink:
    # Both are instance ids.
    caller: str
    called: str

    @classmethod
    def of(cls, api: APIClient, instance: str) -> list[Self]:
        found = [each["Labels"] for each in api.networks(filters={"label": CALLER_LABEL})]
        links = (cls(labels[CALLER_LABEL], labels[CALLED_LABEL]) for labels in found)
        return [link for link in links if instance in (link.caller, link.called)]

    @property
    def network(self) -> str:
        return resource_name(self.caller, f"to-{self.called}")

    @property
    def alias(self) -> str:
        """The called bridge's host name. It ends in .invalid, so it never resolves elsewhere."""
        return f"{self.called}.hitch.invalid"

    @property
    def via(self) -> str:
        # The last dot keeps the resolver from trying its search domains.
        return f"{self.alias}.:{PUBLIC_PORT}"

    def make(self, api: APIClient) -> None:
        if self not in self.of(api, self.caller):
            labels = {CALLER_LABEL: self.caller, CALLED_LABEL: self.called}
            # Internal, so that neither bridge's route out or published ports move to it.
            api.create_network(self.network, driver="bridge", internal=True, labels=labels)
        self.join(api, self.called)
        self.join(api, self.caller)

    def join(self, api: APIClient, instance: str) -> None:
        bridge = resource_name(instance, "bridge")
        if not self._has(api, bridge):
            aliases = [self.alias] if instance == self.called else None
            api.connect_container_to_network(bridge, self.network, aliases=aliases)

    def remove(self, api: APIClient) -> None:
        for instance in (self.caller, self.called):
            # Also disconnect a stopped bridge, which could not start again with a missing network.
            with suppress(NotFound):
                if self._has(api, bridge := resource_name(instance, "bridge")):
                    api.disconnect_container_from_network(bridge, self.network)
        with suppress(NotFound):
            api.remove_network(self.network)

    def _has(self, api: APIClient, container: str) -> bool:
        return self.network in api.inspect_container(container)["NetworkSettings"]["Networks"]


def instance_at_port(api: APIClient, port: int) -> str | None:
    """Returns the id of the instance whose bridge publishes this port on loopback."""
    for bridge in api.containers(filters={"label": f"{ROLE_LABEL}=bridge"}):
        published = {(each["PrivatePort"], each.get("PublicPort")) for each in bridge["Ports"]}
        if (PUBLIC_PORT, port) in published:
            return str(bridge["Labels"][INSTANCE_LABEL])
    return None


def rejoin(api: APIClient, instance: str) -> None:
    """Connects a newly created bridge to the instance's links."""
    for link in InstanceLink.of(api, instance):
        link.join(api, instance)


def keep_only(api: APIClient, caller: str, vias: Collection[str | None]) -> None:
    """Removes the caller's links whose addresses are not in `vias`."""
    for link in InstanceLink.of(api, caller):
        if link.caller == caller and link.via not in vias:
            link.remove(api)
