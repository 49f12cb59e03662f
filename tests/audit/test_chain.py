"""Tampering, pruning and crashes."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from hitch.audit import store
from hitch.audit.chain import canonical_json, hash_record, parse_head, verify_chain
from hitch.audit.log import AuditLog
from hitch.audit.records import AuditKind
from hitch.audit.store import AuditQuery
from hitch.common.errors import HitchError
from hitch_cli.admin import audit_log
from support.trail import fill, records


@pytest.fixture
def trail(tmp_path):
    fill(tmp_path, 9)
    with closing(AuditLog(tmp_path)) as trail:
        yield trail


def fault(chain, saved=None):
    with pytest.raises(HitchError) as caught:
        verify_chain(chain, saved)
    assert caught.value.code == "AUDIT_BROKEN"
    return caught.value.message


def tamper(state, script):
    with closing(sqlite3.connect(state / "audit/trail.db")) as database:
        database.executescript(script)


EDIT = "UPDATE records SET line = replace(line, 'Filler', 'Nobody') WHERE seq = {}"
SWAP = """UPDATE records SET seq = 99 WHERE seq = {0};
UPDATE records SET seq = {0} WHERE seq = {1}; UPDATE records SET seq = {1} WHERE seq = 99"""


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (EDIT.format(1), "Record 1 was altered."),
        (EDIT.format(4) + ";" + EDIT.format(7), "Record 4 was altered."),
        (EDIT.format(9), "Record 9 was altered."),
        (
            """UPDATE records SET line = '{"tool":"x",' || substr(line, 2) WHERE seq = 3""",
            "Record 3 was altered.",
        ),
        ("DELETE FROM records WHERE seq = 1", "Record 1 was removed."),
        ("DELETE FROM records WHERE seq IN (4, 5)", "Record 4 was removed, with all up to 5."),
        (SWAP.format(1, 2), "Record 1 was moved."),
        (SWAP.format(3, 7), "Record 3 was moved."),
    ],
)
def test_the_first_fault_is_named(trail, tmp_path, script, told):
    assert verify_chain(records(trail)).count == 9
    tamper(tmp_path, script)
    assert fault(records(trail)) == told


def test_a_new_hash_does_not_hide_an_edit(trail):
    chain = records(trail)
    chain[3]["tool"] = "other"
    chain[3]["hash"] = hash_record(chain[3])
    assert fault(chain) == "Record 4 was altered, and given a new hash."


def test_only_a_saved_head_shows_a_cut_end_or_a_new_chain(trail):
    chain = records(trail)
    saved = parse_head(f" {verify_chain(chain[:8]).head}\r\n")
    assert verify_chain(chain, saved).count == 9
    assert fault(chain[:6], saved).startswith("Record 7 was removed")
    chain[0]["tool"] = "other"
    for before, record in zip([{"hash": "0" * 64}, *chain], chain, strict=False):
        record["prev"] = before["hash"]
        record["hash"] = hash_record(record)
    assert verify_chain(chain).count == 9
    assert "rewritten" in fault(chain, saved)


def test_a_running_trail_does_not_cover_up_a_cut_end(trail, tmp_path):
    tamper(tmp_path, "DELETE FROM records WHERE seq = 9")
    trail.record(AuditKind.START)
    assert fault(records(trail)) == "Record 9 was removed."


@pytest.mark.parametrize(("bound", "value"), [("KEPT_RECORDS", 20), ("KEPT_BYTES", 8000)])
def test_pruning_is_bounded_and_on_record(trail, monkeypatch, bound, value):
    monkeypatch.setattr(store, bound, value)
    old = verify_chain(records(trail)).head
    for _ in range(60):
        trail.record(AuditKind.START)
        kept = records(trail)
        assert (
            len(kept) if bound == "KEPT_RECORDS" else sum(len(canonical_json(r)) for r in kept)
        ) <= value
        first = verify_chain(kept).first
    assert records(trail, kind="prune")[-1]["details"]["through"] == first - 1
    assert fault(kept[1:]) == f"Record {first} was removed."
    assert "pruned" in fault(kept, old)


def test_a_pruning_excuses_no_gap_in_the_middle(trail):
    trail.record(AuditKind.PRUNE, details={"through": 4, "hash": records(trail)[3]["hash"]})
    assert fault([r for r in records(trail) if r["seq"] != 4]) == "Record 4 was removed."


WRITER = """
import pathlib, sys
from hitch.audit.log import AuditLog
trail = AuditLog(pathlib.Path(sys.argv[1]))
while True:
    trail.record("call")
    trail.record_first("change")
    print(trail.last_seq, flush=True)
"""


def test_the_chain_survives_a_kill_beside_another_writer(trail, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE
    ) as child:
        promised = [int(child.stdout.readline()) for _ in range(20)][-1]
        child.kill()
    trail.record_first(AuditKind.START)
    assert verify_chain(audit_log.read_forward(trail.page, AuditQuery())).head.seq > promised


def test_pages_go_both_ways(trail, monkeypatch):
    monkeypatch.setattr(audit_log, "MAX_PAGE", 2)
    asked = AuditQuery(tool="read_file", client="Filler", workspace="app")
    assert [r["seq"] for r in audit_log.read_forward(trail.page, asked)] == [1, 4, 7]
    found, end = audit_log.read_latest(trail.page, AuditQuery(), 5)
    assert ([r["seq"] for r in found], end) == ([5, 6, 7, 8, 9], 9)
    assert not records(trail, since=found[0]["at"] + 60_000)


def test_an_export_verifies_however_it_was_saved(trail, tmp_path):
    file, text = tmp_path / "export", " \r\n".join(map(json.dumps, records(trail)))
    file.write_bytes(text.encode("utf-8-sig"))
    assert verify_chain(audit_log.read_export(file)).count == 9
    for data, cause in ((text.encode("utf-16"), "not UTF-8"), (b"\n", "empty")):
        file.write_bytes(data)
        with pytest.raises(HitchError, match=cause):
            verify_chain(audit_log.read_export(file))
