"""Gives the launcher its way to the cluster.

The owner's kubeconfig may have any rights, and stays on the host. It is used for one thing: to read
the token of the launcher's account, whose rights end at its namespace.
"""

import base64
import hashlib
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from docker import APIClient

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.locations import BUNDLE
from hitch.launcher.containers.pod import ClusterAccess, ClusterFolder
from hitch.launcher.containers.services import ClusterLauncher
from hitch.policy.schema import KubernetesPolicy
from hitch_cli.deploy import images
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.kubernetes.manifests import ACCOUNT
from hitch_cli.deploy.kubernetes.registry import push_image
from hitch_cli.deploy.policy_sources import PolicySources

APPLY_HINT = (
    "An administrator has to run `hitch kubernetes manifests --policy FILE | kubectl apply -f -`, "
    "with your policy's file."
)


@dataclass(frozen=True)
class ClusterLogin:
    server: str
    tls_server_name: str | None
    ca_certificate: str
    token: str


def find_cluster_folder(instance: Instance) -> ClusterFolder:
    return ClusterFolder(instance.folder / "cluster")


def fetch_login(sources: PolicySources) -> ClusterLogin:
    """Checks the policy, and reads the launcher's token from the cluster."""
    sandbox = sources.policy.sandbox
    needed = {"registry": True, "runtime_class": sandbox.runtime}
    for key in (key for key in needed if needed[key] and not getattr(sandbox.kubernetes, key)):
        raise HitchError(
            Code.POLICY_INVALID,
            f"sandbox.backend is kubernetes ({sources.place('sandbox.backend')}), "
            f"and this policy then needs sandbox.kubernetes.{key}.",
            "Add it to the policy file. docs/kubernetes.md has an example.",
        )
    configuration = _load_kubeconfig(sandbox.kubernetes)
    return ClusterLogin(
        server=configuration.host,
        tls_server_name=configuration.tls_server_name,
        ca_certificate=Path(configuration.ssl_ca_cert).read_text()
        if configuration.ssl_ca_cert
        else "",
        token=_read_token(configuration, sandbox.kubernetes.namespace),
    )


def prepare_launcher(
    api: APIClient,
    instance: Instance,
    login: ClusterLogin,
    registry: str,
    tags: images.ImageTags,
) -> ClusterLauncher:
    """Pushes the images that every pod needs, and builds the launcher's own."""
    access = ClusterAccess(
        **vars(login),
        pod_label=hashlib.sha256(instance.token_sha256().encode()).hexdigest()[:16],
        agent_image=push_image(api, tags.appliance, registry, "appliance"),
        sandbox_image=push_image(api, tags.sandbox, registry, "sandbox"),
    )
    folder = find_cluster_folder(instance)
    folder.path.mkdir(0o700, exist_ok=True)
    write_atomically(folder.access_file, access.model_dump_json())
    return ClusterLauncher(images.ensure_kubernetes_image(api, tags.appliance), str(folder.path))


def forget_login(instance: Instance) -> None:
    find_cluster_folder(instance).access_file.unlink(missing_ok=True)


def _load_kubeconfig(cluster: KubernetesPolicy) -> Any:
    if not find_spec("kubernetes"):
        pins = BUNDLE / "images/kubernetes/requirements.txt"
        raise HitchError(
            Code.NOT_AVAILABLE,
            "sandbox.backend is kubernetes, and hitch was installed without the Kubernetes client.",
            f"Install hitch with its `kubernetes` extra, or run `{sys.executable} -m pip install "
            f"-r {pins}`.",
        )
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config

    configuration = Configuration()
    try:
        load_kube_config(None, cluster.context, configuration, persist_config=False)
    except Exception as error:  # A bad file or a failing login program can raise any kind.
        message = f"Your kubeconfig cannot be used: {type(error).__name__}: {_first_line(error)}"
        if f"Expected object with name {cluster.context} " in message:
            message = f"Your kubeconfig has no context {cluster.context}."
        hint = "Check `kubectl config get-contexts`, KUBECONFIG and sandbox.kubernetes.context."
        raise HitchError(Code.SANDBOX_UNAVAILABLE, message, hint) from error
    if not (configuration.verify_ssl and configuration.host.startswith("https://")):
        raise HitchError(
            Code.SANDBOX_UNAVAILABLE,
            f"Your kubeconfig does not verify {configuration.host}, which would get your files.",
            "Give it an https address and the cluster's certificate-authority.",
        )
    return configuration


def _read_token(configuration: Any, namespace: str) -> str:
    from hitch.launcher.kubernetes.api import ApiRefusal, ClusterApi

    try:
        path = f"/api/v1/namespaces/{namespace}/secrets/{ACCOUNT}"
        secret = ClusterApi(configuration, namespace).call("GET", path)
    except OSError as error:
        is_missing = isinstance(error, ApiRefusal) and error.status == 404
        hint = f"Check `kubectl get secret {ACCOUNT} -n {namespace}`."
        place = f"the namespace {namespace} at {configuration.host}"
        message = f"The launcher's token could not be read from {place}: {error}."
        raise HitchError(
            Code.SANDBOX_UNAVAILABLE, message, APPLY_HINT if is_missing else hint
        ) from error
    if not (token := secret.get("data", {}).get("token")):
        message = f"The cluster has not put a token in the secret {ACCOUNT} yet."
        raise HitchError(Code.SANDBOX_UNAVAILABLE, message, "Try again in a moment.")
    return base64.b64decode(token).decode()


def _first_line(error: Exception) -> str:
    """A YAML error goes on to quote the file, which holds credentials."""
    return str(error).partition("\n")[0]
