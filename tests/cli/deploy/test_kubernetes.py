"""What is refused before any cluster is asked."""

import json

import pytest
import yaml

from hitch.common.errors import HitchError
from hitch_cli.deploy import policy_sources
from hitch_cli.deploy.instance import InstanceConfig
from hitch_cli.deploy.kubernetes.access import fetch_login
from hitch_cli.deploy.policy_sources import PolicySources


@pytest.fixture
def read(tmp_path):
    def read(cluster, **sandbox):
        sandbox |= {"backend": "kubernetes", "kubernetes": cluster}
        (file := tmp_path / "policy.yaml").write_text(yaml.dump({"sandbox": sandbox}))
        return PolicySources.of(InstanceConfig().with_policy(str(file)))

    return read


@pytest.mark.parametrize(
    "name", ["team", "team/images", "https://r.example", "R.example", "r.example/"]
)
def test_a_registry_is_a_host_and_never_an_account_at_the_default_one(read, name):
    assert read({"registry": "r.example:5000/team"})
    with pytest.raises(HitchError, match="expected a host with a dot or a port"):
        read({"registry": name})


def test_a_cluster_needs_a_registry_an_engine_and_a_class_for_a_required_runtime(read):
    with pytest.raises(HitchError, match=r"needs sandbox\.kubernetes\.registry"):
        fetch_login(read({}))
    with pytest.raises(HitchError, match=r"needs sandbox\.kubernetes\.runtime_class"):
        fetch_login(read({"registry": "r.example"}, runtime="runsc"))
    with pytest.raises(HitchError, match="backend: kubernetes"):
        policy_sources.check_no_engine(read({"registry": "r.example"}))


@pytest.mark.parametrize(
    "cluster",
    [
        {"server": "http://127.0.0.1:1"},
        {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": True},
    ],
)
def test_files_go_to_no_server_that_is_not_verified(read, tmp_path, monkeypatch, cluster):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(file))
    with pytest.raises(HitchError, match="does not verify"):
        fetch_login(read({"registry": "r.example"}))
