"""The copy view: when it is chosen, and what it copies."""

import time

from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch.workspace.scanning import SETTLED_NS
from hitch_cli.deploy.instance import Instance
from support.appliance import eventually
from support.projects import Served
from support.trees import SECRET, write


def test_the_probe_falls_back_where_the_kernel_refuses_an_overlay(hitch, engine, tmp_path):
    # An upper layer cannot lie on an overlay, so with such a volume every overlay is refused.
    instance = Instance(hitch.state_dir.resolve()).id
    lower, upper, work = (tmp_path / name for name in ("lower", "upper", "work"))
    for folder in (lower, upper, work):
        folder.mkdir()
    options = f"lowerdir={lower},upperdir={upper},workdir={work}"
    engine.volumes.create(
        resource_name(instance, "layers"),
        driver_opts={"type": "overlay", "device": "overlay", "o": options},
        labels={INSTANCE_LABEL: instance},
    )
    served = Served(hitch, tmp_path / "workspace")
    assert (served.started["isolation"]["view"], served.started["isolation"]["ok"]) == (
        "copy",
        True,
    )
    project = served.project({"a.txt": "a\n", ".env": SECRET})
    assert project.sh("echo b >>a.txt; cat .env")["exitCode"] == 1
    assert (project / "a.txt").read_text() == "a\nb\n"

    (tmp_path / "overlay.yaml").write_text("sandbox: {view: overlay}")
    insisted = hitch.json("up", "--no-tunnel", "--policy", tmp_path / "overlay.yaml")
    assert insisted["error"]["code"] == "ISOLATION_FAILED"


def test_only_what_changed_is_copied_and_no_tampering_lasts(serve):
    served = serve("sandbox: {view: copy, waiting: 0}")
    project = served.project({"same": "s", "edited": "1", "forged": "1", "dir/hidden": SECRET})
    time.sleep(SETTLED_NS / 1e9)

    def out(script, **arguments):
        # So that each command gets the same copy.
        eventually(lambda: not served.hitch.volumes("sandbox"))
        time.sleep(0.3)
        return project.out(script, **arguments)

    first = out("stat -c %z same edited").splitlines()
    forge = "touch -r forged /tmp/t; printf 2 >forged; touch -r /tmp/t forged; echo >litter"
    out(f"{forge}; mkdir -m 0 closed; mkfifo pipe; chmod 0 dir", keep_changes=False)
    write(project.root, {"edited": "2", ".c2cignore": "hidden\n"})
    second = out("stat -c %z same edited; cat edited forged; echo; ls . dir").splitlines()
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)
    assert second[2:] == ["21", ".:", "dir", "edited", "forged", "same", "", "dir:"]
    assert project.changes(project.sh(forge)) == {"forged": "update", "litter": "create"}
