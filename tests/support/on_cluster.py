"""An instance of hitch whose commands run in the cluster that `scripts/cluster` has started."""

import os
import secrets
import shutil

import yaml

from support import cluster
from support.appliance import Hitch, eventually
from support.forwarding import Forwarder


class OnCluster(Hitch):
    """It has a namespace of its own, and reaches the API server through `link`."""

    has_init_step = True

    def __init__(self, folder, engine):
        super().__init__(folder, engine)
        self.cluster = cluster.Cluster(os.environ[cluster.VARIABLE])
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.link = Forwarder(self.cluster.api_port)
        # Copies, since the owner may not be root.
        for name in ("server.crt", "token"):
            shutil.copy(self.cluster.folder / name, folder)
        cluster.write_kubeconfig(folder / "kubeconfig", self.link.port, folder)
        self.environment["KUBECONFIG"] = str(folder / "kubeconfig")

    def write_policy(self, policy=None):
        """Returns the file of a policy that has this text and the cluster."""
        stated = yaml.safe_load(policy or "{}")
        place = {"namespace": self.namespace, "registry": f"{self.cluster.registry}/team"}
        # Most tests use a project once, and each waiting pod takes the node's time.
        sandbox = {"backend": "kubernetes", "memory_mb": 1024, "waiting": 1}
        sandbox |= stated.get("sandbox", {})
        sandbox["kubernetes"] = place | sandbox.get("kubernetes", {})
        (file := self.folder / "policy.yaml").write_text(yaml.dump(stated | {"sandbox": sandbox}))
        return file

    def apply_manifests(self, file):
        options = ["--init-step"] * self.has_init_step
        manifests = self.cli("kubernetes", "manifests", "--policy", file, *options)
        self.cluster.kubectl("apply", "-f", "-", input=manifests.stdout)
        eventually(lambda: self.kubectl("get", "secret", "-o", "jsonpath={..token}"))
        eventually(lambda: self.kubectl("get", "quota", "-o", "jsonpath={..used}"))

    def up(self, *roots, policy=None):
        self.apply_manifests(file := self.write_policy(policy))
        return super().up(*roots, policy=file.read_text())

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("-n", self.namespace, *words, **options)

    def pods(self):
        return self.cluster.pods(self.namespace)

    def sandboxes_running(self, text):
        """The names of the pods in which a process has `text` in its command line."""
        listing = ("-c", "sandbox", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline")
        names = (each["metadata"]["name"] for each in self.pods())
        return [name for name in names if text in self.kubectl("exec", name, *listing, check=False)]

    def has_sandbox(self, name):
        return name in [each["metadata"]["name"] for each in self.pods()]

    def count_holding(self, path):
        """Returns how many pods have a file of the project that is not empty."""
        words = ("-c", "sandbox", "--", "cat", f"/workspace/{path}")
        names = (each["metadata"]["name"] for each in self.pods())
        return sum(bool(self.kubectl("exec", name, *words, check=False)) for name in names)

    def wait_until_filled(self, count, path="a.txt"):
        eventually(lambda: self.count_holding(path) >= count, 300)

    def job_error(self, project, job_id):
        """Waits for a job to fail, and returns the message."""

        def read():
            is_error, data = project.client.outcome("read_job", job_id=job_id)
            assert is_error or data["status"] == "running", data
            return is_error and data["message"]

        return eventually(read, 300)

    def purge(self):
        super().purge()
        self.cluster.kubectl("delete", "namespace", self.namespace, "--wait=false", check=False)
