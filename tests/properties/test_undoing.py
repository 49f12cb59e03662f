"""A patch and then its undo restores every byte and mode."""

from hypothesis import given
from hypothesis import strategies as st

from support.examples import examples
from support.trees import snapshot, write

PATHS = ["a", "b c", "d/a", "d/e/ü", "f/a"]
NEW_PATHS = ["n", "d/n", "g/h/n", "a/n", "f", "b c"]
SAVED = st.builds(
    lambda text, newline, encoding: f"{text}\nmark\n{text}".replace("\n", newline).encode(encoding),
    st.text("xé \t\n\r", max_size=8),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
)
FILE = st.tuples(SAVED | st.binary(max_size=8), st.sampled_from([0o644, 0o755, 0o600, 0o664]))
SECTIONS = [
    "--- a/{0}\n+++ b/{0}\n@@\n-mark\n+{2}\n+mark\n",
    "--- /dev/null\n+++ b/{1}\n@@ -0,0 +1 @@\n+{2}\n",
    "diff --git a/{0} b/{0}\ndeleted file mode 100644\n",
    "diff --git a/{0} b/{0}\nold mode 100644\nnew mode 100755\n",
    "diff --git a/{0} b/{1}\nrename from {0}\nrename to {1}\n",
]
SECTION = st.builds(
    str.format, *map(st.sampled_from, (SECTIONS, PATHS, NEW_PATHS)), st.text("yß ", max_size=4)
)


def test_undo_restores_every_byte_and_mode(tools, emptied):
    undone = []

    @examples(40)
    @given(st.tuples(*[FILE] * len(PATHS)), st.lists(SECTION, min_size=1, max_size=6))
    def check(files, sections):
        root = emptied()
        for path, (data, mode) in zip(PATHS, files, strict=True):
            (write(root, {path: data}) / path).chmod(mode)
        (root / "d/e").chmod(0o700)
        before, patch = snapshot(root), ""
        for section in sections:
            tried = tools.outcome("apply_patch", patch=patch + section, dry_run=True)
            assert tried.data.get("error") != "INTERNAL_ERROR"
            patch += "" if tried.is_error else section
        # The subject line keeps it from passing for a repeat of an earlier example.
        applied = tools.outcome("apply_patch", patch=f"Subject: {len(undone)}\n{patch}")
        assert applied.is_error == (not patch), applied.text
        if change_id := applied.data.get("changeId"):
            after = snapshot(root)
            undone.append(tools("undo_change", change_id=change_id)["changeId"])
            assert snapshot(root) == before
            tools("undo_change", change_id=undone[-1])
            assert snapshot(root) == after
        else:
            assert snapshot(root) == before

    check()
    assert len(undone) >= 20
