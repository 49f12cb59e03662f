from dataclasses import replace

import pytest

from hitch.browser.dom import ShownTurn
from hitch.browser.store import ChatStore, SendRecord, digest, likeness
from support.page import refused

URL = "https://chatgpt.com/c/1"


def turn(id, text):
    return ShownTurn(id=id, role="user", text=text, images=(), marked=True, size=len(text))


def send(id, text, **rest):
    return replace(SendRecord(id, digest(text), likeness(text), URL, "t0", clicked=True), **rest)


@pytest.mark.parametrize("later_sends", [0, 30], ids=["kept", "forgotten"])
@pytest.mark.parametrize(
    ("recorded", "shown"),
    [
        (send("m", "run it", turn_id="t1"), "the page shows it otherwise"),
        (send("m", "run\n\n`it`", turn_id="an id before a reload"), "run it\u200b"),
        (send("m", "run it"), "whatever took the place of a click"),
        (send("m", "run it", clicked=False, url=None), "run it"),
    ],
    ids=["by id", "by text", "by place", "a draft"],
)
def test_what_hitch_may_have_sent_is_never_the_owners(tmp_path, recorded, shown, later_sends):
    ledger = ChatStore(tmp_path / "db", max_sends=10)
    ledger.record(recorded)
    for number in range(later_sends):
        ledger.record(send(f"m{number}", f"text {number}", turn_id=f"x{number}"))
    ledger.close()
    asked = [turn("t0", "the owner's"), turn("t1", shown), turn("t2", "the owner's too")]
    assert ChatStore(tmp_path / "db").by_hitch(URL, asked) == {"t1"}


def test_a_first_message_that_was_never_seen_does_not_claim_other_chats(tmp_path):
    ledger = ChatStore(tmp_path / "db")
    ledger.record(send("m", "run it", url=None, preceding=None))
    assert ledger.by_hitch(URL, [turn("t1", "the owner's")]) == set()
    assert ledger.by_hitch(URL, [turn("t1", "run it")]) == {"t1"}


def test_a_forgotten_id_is_still_not_sent_again(tmp_path):
    ledger = ChatStore(tmp_path / "db", max_sends=10)
    for number in range(30):
        ledger.record(send(f"m{number}", "text"))
    with refused("INVALID_ARGUMENTS", "not sent again"):
        ledger.sent("m0")
    assert ledger.sent("m29").clicked
    assert ledger.sent("m30") is None


def test_an_older_turn_that_reads_the_same_is_not_the_message():
    asked = [turn("t0", "again")]
    assert send("m", "again").find_turn(asked) is None
    assert send("m", "again").find_turn([*asked, turn("t1", "again")]).id == "t1"
