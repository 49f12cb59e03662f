"""Describes what a cluster's administrator has to create for one instance of hitch."""

from collections.abc import Iterator
from typing import Any

from hitch.launcher.containers.pod import INIT_STEP_LABEL, max_pods
from hitch.policy.schema import SandboxPolicy

# The launcher's service account, its role, and the secret with its token.
ACCOUNT = "hitch-launcher"
# Each is an API group, a resource and its verbs.
RIGHTS = (
    ("", "pods", ("create", "get", "list", "watch", "delete", "deletecollection")),
    ("", "pods/exec", ("create", "get")),
    ("", "events", ("list",)),
    ("networking.k8s.io", "networkpolicies", ("list",)),
)

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io/v1"
_CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
# The restricted Pod Security Standard has no room for the init step, so these take its place.
_POD_RULES = {
    "A pod may not share the node's network, processes or IPC": """
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false)""",
    "A pod may have only emptyDir volumes": """
        object.spec.?volumes.orValue([]).all(volume, has(volume.emptyDir))""",
    "A pod must have the default seccomp profile": """
        object.spec.securityContext.seccompProfile.type == 'RuntimeDefault'""",
    "A container may have no privilege, no port and no profile of its own": f"""
        {_CONTAINERS}.all(c, !has(c.ports) && !c.securityContext.allowPrivilegeEscalation
        && !c.securityContext.?privileged.orValue(false) && !has(c.securityContext.procMount)
        && !has(c.securityContext.seccompProfile) && !has(c.securityContext.appArmorProfile)
        && !has(c.securityContext.seLinuxOptions)
        && c.securityContext.capabilities.drop == ['ALL'])""",
    "Only the init step may be root, and it may have only NET_ADMIN": f"""
        {_CONTAINERS}.all(c, c.name == 'network'
        ? c.securityContext.capabilities.add == ['NET_ADMIN'] && !has(c.volumeMounts)
        : c.securityContext.runAsUser > 0 && !has(c.securityContext.capabilities.add))""",
}


def list_manifests(limits: SandboxPolicy, has_init_step: bool) -> Iterator[dict[str, Any]]:
    namespace = limits.kubernetes.namespace

    def make(version: str, kind: str, name: str, **fields: object) -> dict[str, Any]:
        metadata = {"name": name, "namespace": namespace}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    # The rules come first, so that the namespace is never without them.
    yield from _list_admission_rules(namespace) if has_init_step else ()
    labels = {
        "pod-security.kubernetes.io/enforce": "privileged" if has_init_step else "restricted",
        INIT_STEP_LABEL: "true" if has_init_step else "false",
    }
    yield make("v1", "Namespace", namespace) | {"metadata": {"name": namespace, "labels": labels}}
    yield make("v1", "ServiceAccount", ACCOUNT, automountServiceAccountToken=False)
    secret = make("v1", "Secret", ACCOUNT, type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": ACCOUNT}
    yield secret
    rules = [{"apiGroups": [g], "resources": [r], "verbs": [*verbs]} for g, r, verbs in RIGHTS]
    # Its own token, so that the owner's context can be this account too.
    for resource, name in (("namespaces", namespace), ("secrets", ACCOUNT)):
        named = {"resources": [resource], "resourceNames": [name]}
        rules.append({"apiGroups": [""], **named, "verbs": ["get"]})
    yield make(f"{_RBAC}/v1", "Role", ACCOUNT, rules=rules)
    yield make(
        *(f"{_RBAC}/v1", "RoleBinding", ACCOUNT),
        roleRef={"apiGroup": _RBAC, "kind": "Role", "name": ACCOUNT},
        subjects=[{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": namespace}],
    )
    deny_all = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    yield make("networking.k8s.io/v1", "NetworkPolicy", "deny-all", spec=deny_all)
    # A pod counts for a moment after hitch has removed it.
    quota = {"pods": str(2 * max_pods(limits)), "services": "0", "persistentvolumeclaims": "0"}
    yield make("v1", "ResourceQuota", "hitch", spec={"hard": quota})


def _list_admission_rules(namespace: str) -> Iterator[dict[str, Any]]:
    metadata = {"name": f"hitch-{namespace}"}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    validations = [
        {"message": message, "expression": " ".join(rule.split())}
        for message, rule in _POD_RULES.items()
    ]
    yield {
        "apiVersion": _ADMISSION,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": metadata,
        "spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [pods | {"operations": ["CREATE"]}]},
            "validations": validations,
        },
    }
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    yield {
        "apiVersion": _ADMISSION,
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": dict(metadata),
        "spec": {
            "policyName": metadata["name"],
            "validationActions": ["Deny"],
            "matchResources": {"namespaceSelector": selector},
        },
    }
