"""A command finds the project's files as they are on the host, and can treat them as there."""

import os
import stat

from support.trees import SECRET, commit_files, git, snapshot, write

NAMES = ["caf\udce9.txt", "caf\u00e9", "cafe\u0301", "Case", "case", "-n", " a\nb ", "*", "x" * 255]
# Every attribute that a copy keeps. A folder's time follows from what is hidden in it.
LISTING = (
    r"find . -name .git -prune -o -type f -uid $(id -u) -printf '%p %m %s %T@\0'"
    r" -o -type l -printf '%p -> %l\0' -o -mindepth 1 -printf '%p %y %m\0'"
    " | LC_ALL=C sort -z | od -An -c"
)


def test_names_links_modes_and_times_are_the_hosts(served):
    project = served.project(dict.fromkeys(NAMES, "x") | {"d\udcff/e/f": "f", "run": "", "ro": ""})
    project.on_host(
        "chmod 750 run; chmod 444 ro; mkdir -m 700 empty; ln -s case link; ln -s gone broken;"
        "ln -s d*/ folder; ln -s loop loop; touch -d @1000000000.123456789 Case; touch -d @0 case;"
        "touch -d 2099-01-01 run"
    )
    assert project.out(LISTING) == project.on_host(LISTING)
    project.on_host("chmod 600 run; touch Case; ln -sfn Case link; mv case CASE; rmdir empty")
    assert project.out(LISTING) == project.on_host(LISTING)


def test_any_name_that_a_command_makes_lands_as_it_is(served):
    project = served.project({"Readme": "r"})
    code = f"import os\nos.rename('Readme', 'README')\nfor name in {NAMES!a}: open(name, 'w')"
    result = project.run("python3", "-c", code)
    assert (result["exitCode"], result["withheld"]) == (0, [])
    assert set(os.listdir(project.root)) == {*NAMES, "README", ".git"}
    assert {path.lstat().st_uid for path in project.root.iterdir()} == {served.uid}


def test_folders_are_renamed_and_not_copied(served):
    project = served.project({"a/deep/x": "x", "c/y": "y"})
    script = """
        set -e; before=$(stat -c %i a/deep/x c/y)
        git mv a b; python3 -c 'import os; os.rename("c", "b/d")'
        [ "$before" = "$(stat -c %i b/deep/x b/d/y)" ]; echo more >>b/deep/x
    """
    project.out(script)
    expected = "./b/d/y:y\n./b/deep/x:xmore\n"
    listing = "grep -r --exclude-dir=.git '' . | sort"
    assert project.on_host(listing) == project.out(listing) == expected
    assert set(os.listdir(project.root)) == {"b", ".git"}


def test_a_write_through_a_hard_link_or_a_mapping_lands(served):
    project = served.project({"linked": "1", "mapped": "1", "left": "1"})
    project.out("ln linked other; printf 2 >other; rm other")
    code = "import mmap; f = open('mapped', 'r+b'); mmap.mmap(f.fileno(), 0)[0] = ord('3')"
    project.out(f'python3 -c "{code}"; ln left twin')
    assert project.on_host("cat linked mapped left twin") == "2311"


def test_a_hard_link_on_the_host_is_no_way_past_the_gate(served):
    project, other = served.project(), served.project()
    project.on_host(f"ln {other / 'a.txt'} linked")
    assert project.out("echo b >>linked; cat linked", keep_changes=False) == "a\nb\n"
    assert (other / "a.txt").read_text() == project.out("cat linked") == "a\n"


def test_an_edit_saved_just_before_a_call_is_seen(served):
    project = served.project({"n": "0"})
    project.out("true")
    status = (project / "n").stat()
    for number in "12345":
        # Neither the size nor the modification time gives it away.
        (project / "n").write_text(number)
        os.utime(project / "n", ns=(status.st_atime_ns, status.st_mtime_ns))
        assert project.out("cat n") == number
    project.on_host("printf 6 >n.new; mv n.new n; mkdir -p d/e; printf 7 >d/e/n")
    assert project.out("cat n d/e/n") == "67"


def test_nothing_that_was_not_applied_is_left_for_the_next_command(served):
    project = served.project({"forged": "1", "shut": "1", "dir/a": "a", "gone/b": "b"})
    before = project.out(f"{LISTING}; cat forged")
    forge = "touch -r forged /tmp/t; printf 2 >forged; touch -r /tmp/t forged; echo >litter"
    harm = "mkdir -p closed/in; mkfifo pipe; rm -r gone; ln -s / gone; chmod 0 closed dir shut ."
    project.out(f"{forge}; {harm}", keep_changes=False)
    assert project.out(f"{LISTING}; cat forged") == before
    assert project.changes(project.sh(forge)) == {"forged": "update", "litter": "create"}


def test_read_only_files_and_folders_can_be_made_and_removed(served):
    project = served.project({".gitignore": "cache/\n"})
    project.out("mkdir -p cache/mod; echo c >cache/mod/c; echo r >ro; chmod -R a-w cache ro")
    assert stat.S_IMODE((project / "ro").stat().st_mode) == 0o444
    assert project.out("cat cache/mod/c ro; chmod -R u+w cache; rm -rf cache ro") == "c\nr\n"
    assert project.out("ls") == project.on_host("ls") == ""


def test_folders_that_hold_only_ignored_files_stay_off_the_host(served):
    project = served.project({".gitignore": "*.o\n"})
    before = snapshot(project.root)
    project.out("mkdir -p out/deep; echo o >out/deep/a.o")
    assert project.out("cat out/deep/a.o") == "o\n"
    assert snapshot(project.root) == before


def test_git_has_the_real_history_without_the_hidden_files(served):
    project = served.project({"a": "one\n"})
    first = git(project.root, "rev-parse", "HEAD").strip()
    git(project.root, "branch", "stable")
    commit_files(project.root, "Second", {"a": "one\nname\n", ".env": SECRET})
    assert project.out("git blame --root -ls a").startswith(f"{first} 1) one\n")
    assert project.out("git log --format=%s -S name") == "Second\n"
    changed = project.out("git show --name-only --format= HEAD; git diff --name-only main stable")
    assert changed == "a\na\n"
    write(project.root, {"a": "edited\n"})
    assert project.out("git status --short") == " M a\n"
