"""What git ignores lasts from one command to the next, and stays off the host."""

import os
import shutil

from support.trees import SECRET, snapshot, write

MAKE = {
    ".gitignore": "build/\n*.log\n",
    "main.c": 'int main() { __builtin_puts("one"); }\n',
    "Makefile": "build/app: main.c\n\tmkdir -p build && cc -o $@ $<\nclean:\n\trm -r build\n",
}


def test_a_second_make_is_incremental_and_an_edit_or_an_undo_is_noticed(served):
    project = served.project(MAKE)
    before = snapshot(project.root)
    assert "cc -o" in project.out("make")
    assert project.out("make && build/app") == "make: 'build/app' is up to date.\none\n"
    assert snapshot(project.root) == before
    edited = project.sh("sed -i s/one/two/ main.c && make -s")
    assert project.out("make && build/app") == "make: 'build/app' is up to date.\ntwo\n"
    project.client("undo_change", change_id=edited["changeId"])
    assert project.out("make -s && build/app") == "one\n"
    assert project.out("make -s clean; ls") == project.out("ls") == "Makefile\nmain.c\n"
    assert snapshot(project.root) == before


def test_the_hosts_ignored_files_are_never_changed_and_win_when_newer(served):
    project = served.project(MAKE)
    write(project.root, {"a.log": "host", "b.log": "host", "build/old": "host"})
    before = snapshot(project.root)
    script = "printf ours >a.log; rm b.log; rm -r build; mkdir build; printf ours >build/new"
    assert "stay on the owner's machine" in project.sh(script)["hint"]
    assert project.out("cat *.log build/*; ls build") == "oursoursnew\n"
    assert snapshot(project.root) == before
    write(project.root, {"a.log": "A", "b.log": "B"})
    shutil.rmtree(project / "build")
    assert project.out("cat *.log; ls") == "ABMakefile\na.log\nb.log\nmain.c\n"


def test_a_removed_package_does_not_live_on_in_its_cache(served):
    project = served.project({"a.txt": "a", "src/pkg/m.py": "", "src/keep.txt": ""})
    assert project.out("cd src; python -c 'import pkg.m'; ls pkg") == "__pycache__\nm.py\n"
    shutil.rmtree(project / "src/pkg")
    assert project.out("ls src") == "keep.txt\n"


def test_a_copy_of_a_file_that_is_denied_since_goes_with_it(served):
    project = served.project(MAKE | {"conf/prod.yml": SECRET})
    project.out("mkdir build; cp conf/prod.yml build/copy")
    assert project.out("cat build/copy") == SECRET
    write(project.root, {"conf/.c2cignore": "prod.yml\n"})
    assert project.sh("cat build/copy")["exitCode"] == 1


def test_cargos_target_lasts_and_the_hosts_is_never_seen(served):
    project = served.project({"Cargo.toml": "", ".gitignore": "/target\n"})
    write(project.root, {"target/host": "host"})
    project.out("mkdir target && echo >target/ours")
    assert project.out("ls target") == "ours\n"
    assert os.listdir(project / "target") == ["host"]


def test_nothing_lasts_of_a_command_that_was_killed_or_not_kept(served):
    project = served.project(MAKE)
    assert project.sh("echo >half.log; sleep 30", timeout_ms=1000)["timedOut"]
    project.out("echo >trial.log", keep_changes=False)
    project.out("echo >kept.log; mkdir node_modules; echo >node_modules/x")
    assert project.out("ls") == "Makefile\nkept.log\nmain.c\n"


def test_a_link_in_the_output_leads_no_later_write_astray(served):
    project, other = served.project(MAKE), served.project()
    before = snapshot(other.root)
    project.out(f"mkdir build; ln -s {other.root} build/out")
    project.out("rm build/out; mkdir build/out; echo ours >build/out/a.txt")
    assert project.out("cat build/out/a.txt") == "ours\n"
    assert snapshot(other.root) == before


def test_the_owner_exports_output_and_takes_it_back(served):
    project, hitch = served.project(MAKE), served.hitch
    before = snapshot(project.root)
    missing = hitch.json("env", "export", "build", cwd=project.root)
    assert missing["error"]["code"] == "FILE_NOT_FOUND"
    project.out("make -s; echo >other.log")
    exported = hitch.ok("env", "export", "build", cwd=project.root)
    assert project.changes(exported) == {"build/app": "create"}
    assert os.access(project / "build/app", os.X_OK)
    assert hitch.ok("undo", cwd=project.root)["undone"] == exported["changeId"]
    assert snapshot(project.root) == before


def test_the_owner_lists_changes_and_undoes_one_after_another(served):
    project, hitch = served.project(), served.hitch
    before = snapshot(project.root)
    first = project.sh("echo b >a.txt; chmod 755 a.txt; mkdir d; echo >d/$'\\xe9\\e[2J'")[
        "changeId"
    ]
    second = project.sh("echo c >a.txt")["changeId"]
    listed = hitch.cli("changes", "-n", "2").stdout.splitlines()
    assert [line.split()[0] for line in listed] == [second, first]
    shown = hitch.cli("changes", first).stdout
    assert "(file 755)\n@@ -1,1 +1,1 @@\n-a\n+b\n" in shown
    assert "\\x1b[2J" in shown
    assert hitch.json("undo", first)["error"]["code"] == "CONFLICT"
    assert [hitch.ok("undo")["undone"] for _ in range(2)] == [second, first]
    assert snapshot(project.root) == before
    assert "undone already" in hitch.cli("undo", first).stdout


def test_ignored_dot_entries_and_a_new_environment_are_output_and_ask_nobody(served):
    project = served.project({".gitignore": ".next/\ndist/\n.vscode/\n"})
    result = project.sh(
        "mkdir -p .next dist/.vite .vscode py/bin .newtool;"
        "touch .next/a dist/.vite/a dist/CLAUDE.md .vscode/a py/pyvenv.cfg py/bin/activate"
        " .newtool/a"
    )
    assert project.withheld(result) == {".vscode/a": "protected", ".newtool/a": "protected"}
    assert not result["changes"]


def test_an_ignored_settings_file_stays_absent_after_a_command_stops_ignoring_it(served):
    project = served.project({".gitignore": "db.yml\n*.log\n"})
    write(project.root, {"db.yml": SECRET, "a.log": "log"})
    assert project.out("ls") == "a.log\n"
    assert project.changes(project.sh("echo >.gitignore")) == {".gitignore": "update"}
    assert project.out("ls; git status --short") == "a.log\n M .gitignore\n?? a.log\n"
