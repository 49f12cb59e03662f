"""Checks the launcher's rights in a cluster, and the images in its registry."""

from collections.abc import Iterator

from docker import APIClient
from docker.errors import APIError

from hitch.launcher.containers.pod import ClusterAccess
from hitch.launcher.kubernetes.api import ClusterApi
from hitch.policy.schema import KubernetesPolicy
from hitch_cli.admin.environments.approved import list_approved
from hitch_cli.deploy import images
from hitch_cli.deploy.kubernetes.access import APPLY_HINT, find_cluster_folder
from hitch_cli.deploy.kubernetes.manifests import RIGHTS
from hitch_cli.deploy.stack import Stack
from hitch_cli.doctor.findings import RUN_UP, DoctorFinding


def check_cluster(stack: Stack, policy: KubernetesPolicy) -> Iterator[DoctorFinding]:
    folder = find_cluster_folder(stack.instance)
    access, name = folder.read_access(), "cluster.rights"
    try:
        wrong = ", ".join(_find_wrong_rights(access, policy.namespace))
    except OSError as error:
        yield DoctorFinding(name, f"At {access.server}, {error}.", RUN_UP)
    else:
        fix = (APPLY_HINT, "No other role may be bound to the account.") if wrong else ()
        right = f"has what it needs in {policy.namespace}"
        yield DoctorFinding(name, f"the launcher's account {wrong or right}", fix)
    builds = filter(None, (each.build_name for each in list_approved(stack.instance).values()))
    pushed = (each.images for each in filter(None, map(folder.read_build, builds)))
    needed = {access.agent_image, access.sandbox_image}.union(*pushed)
    if missing := sorted(each for each in needed if not _is_in_registry(stack.api, each)):
        push = (f"Run `hitch images push {policy.registry}`.",)
        yield DoctorFinding("cluster.images", f"The registry lacks {', '.join(missing)}.", push)
    else:
        yield DoctorFinding("cluster.images", f"{policy.registry} has all {len(needed)}")


def _find_wrong_rights(access: ClusterAccess, own: str) -> Iterator[str]:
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


def _is_in_registry(api: APIClient, image: str) -> bool:
    try:
        api.inspect_distribution(image, images.find_login(image))  # type: ignore[no-untyped-call]
    except APIError:
        return False
    return True
