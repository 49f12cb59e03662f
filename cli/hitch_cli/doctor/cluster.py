"""Checks the launcher's rights in a cluster, and the images in its registry."""

from collections.abc import Iterator

from docker import APIClient
from docker.errors import APIError

from hitch.launcher.containers.pod import ClusterAccess
from hitch.launcher.kubernetes.api import ClusterApi
from hitch_cli.deploy import images
from hitch_cli.deploy.kubernetes.manifests import RIGHTS


def find_wrong_rights(access: ClusterAccess, own: str) -> Iterator[str]:
    """Describes each right that is missing or excessive. Raises OSError if it cannot ask."""
    api = ClusterApi.of(access, own)

    def is_allowed(namespace: str, group: str, resource: str, verb: str) -> bool:
        resource, _, subresource = resource.partition("/")
        asked = {"namespace": namespace, "group": group, "verb": verb}
        asked |= {"resource": resource, "subresource": subresource}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(
            api.call("POST", path, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]
        )

    for group, resource, verbs in RIGHTS:
        missing = (verb for verb in verbs if not is_allowed(own, group, resource, verb))
        yield from (f"cannot {verb} {resource}" for verb in missing)
    # Examples of what it must not be able to do. An empty namespace stands for all.
    excess = [(each, "", "pods", "create") for each in {"", "default", "kube-system"} - {own}]
    excess += [("", "", "secrets", "list"), (own, "", "namespaces", "patch")]
    excess += [(own, "networking.k8s.io", "networkpolicies", "delete")]
    for namespace, group, resource, verb in sorted(excess):
        if is_allowed(namespace, group, resource, verb):
            yield f"can {verb} {resource} in {namespace or 'every namespace'}"


def is_in_registry(api: APIClient, image: str) -> bool:
    try:
        api.inspect_distribution(image, images.find_login(image))  # type: ignore[no-untyped-call]
    except APIError:
        return False
    return True
