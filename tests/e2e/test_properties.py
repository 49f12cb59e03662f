"""A command leaves the same permitted files as it does when run directly."""

import shutil
import stat
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from support.examples import examples
from support.trees import SECRET, snapshot, write

FILES = {"a": "a\n", "b": "b\n", "d/a": "da\n", "d/e/a": "dea\n"}
PATH = st.sampled_from(["a", "b", "n", "d", "d/a", "d/n", "d/e", "d/e/a", "n/a", "l", "l/a"])
OPERATIONS = [
    "echo new >{0}",
    "echo more >>{0}",
    ": >{0}",
    "touch {0}",
    "sed -i s/a/z/ {0}",
    "rm -rf {0}",
    "rm -rf {0}; mkdir {0}",
    "rm -rf {0}; echo instead >{0}",
    "rm -rf {0}; ln -s a {0}",
    "rmdir {0}",
    "mkdir -p {0}",
    "mv -T {0} {1}",
    "mv -T {0} away; mv -T {1} {0}; mv -T away {1}",
    "cp -aT {0} copy && rm -rf {1} && mv -T copy {1}",
    "chmod u+x {0}",
    "chmod go-rwx {0}",
    "echo forged >.env",
]
SEQUENCE = st.lists(
    st.builds(str.format, st.sampled_from(OPERATIONS), PATH, PATH), min_size=2, max_size=8
)
# Each has a folder of its own, so that one container serves them all.
BATCH = 15


def permitted(root):
    """Without folders' modes: like git, the gate does not carry a change of one."""
    return {
        path: "folder" if stat.S_ISDIR(mode) else (oct(mode), content)
        for path, (mode, content) in snapshot(root).items()
        if not path.endswith(".env")
    }


@examples(3)
@given(st.lists(SEQUENCE, min_size=BATCH, max_size=BATCH))
def test_a_command_leaves_what_it_would_leave_directly(served, tmp_path_factory, sequences):
    project, direct = served.project(), tmp_path_factory.mktemp("direct")
    script = "umask 022\n"
    for number, sequence in enumerate(sequences):
        folder = write(project / f"s{number}", FILES)
        (folder / "l").symlink_to("d")
        shutil.copytree(folder, direct / folder.name, symlinks=True)
        write(folder, {".env": SECRET})
        script += f"(cd {folder.name} || exit; {'; '.join(sequence)}) 2>/dev/null\n"
    subprocess.run(["bash", "-c", script], cwd=direct, check=False)
    result = served.client.finished(project.sh(script))
    for number, sequence in enumerate(sequences):
        name = f"s{number}"
        assert permitted(project / name) == permitted(direct / name), (sequence, result["withheld"])
        assert (project / name / ".env").read_text() == SECRET
