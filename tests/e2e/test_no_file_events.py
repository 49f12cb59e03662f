"""A workspace on a mount that sends no file events, as a shared folder of a virtual machine may."""

import os
import subprocess

import pytest

from support.projects import Served
from support.trees import SECRET, write

NO_CACHING = "attr_timeout=0,entry_timeout=0,negative_timeout=0"


@pytest.fixture
def behind(tmp_path):
    """A folder that also shows as `mounted`, where nothing tells of a change made to it."""
    real, mounted = tmp_path / "real", tmp_path / "mounted"
    real.mkdir()
    mounted.mkdir()
    subprocess.run(["bindfs", "-o", NO_CACHING, real, mounted], check=True)
    yield real
    subprocess.run(["fusermount", "-uz", mounted], check=True)


def test_edits_secrets_and_rules_are_noticed_all_the_same(behind, hitch):
    project = Served(hitch, behind.with_name("mounted")).project({"n": "0", "conf/db": SECRET})
    real = behind / project.root.name
    assert project.out("cat n") == "0"
    status = (real / "n").stat()
    for number in "123":
        (real / "n").write_text(number)
        os.utime(real / "n", ns=(status.st_atime_ns, status.st_mtime_ns))
        assert project.out("cat n") == number
    write(real, {"conf/.env": SECRET, "new/deep/m": "m"})
    (real / "conf").rename(real / "moved")
    assert project.out("find * -type f | sort") == "moved/db\nn\nnew/deep/m\n"

    job_id = project.started("echo job | tee n made; until [ -e go ]; do sleep 0.05; done")
    write(real, {"n": "owner", "go": ""})
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert project.withheld(result) == {"n": "conflict"}
    assert [(real / name).read_text() for name in ("n", "made")] == ["owner", "job\n"]

    # It ends before hitch would next have polled.
    job_id = project.started("echo ready; read; cat moved/db")
    write(real, {"moved/.c2cignore": "db\n"})
    project.client.outcome("control_job", job_id=job_id, action="close")
    result = project.client.finished(project.client("read_job", job_id=job_id))
    assert (result["stopped"], result["stdout"]) == (True, "")
