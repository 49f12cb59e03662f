import re
from concurrent.futures import ThreadPoolExecutor

from support.oauth import MINUTE

WRONG = "0000-0000"
GROUP = "[A-HJKMNP-Z2-9]{4}"


def spoil(caller) -> list[int]:
    return [caller.answer(WRONG).status_code for _ in range(5)]


def test_a_code_can_be_typed_loosely(caller):
    code = caller.pairing_code()
    assert re.fullmatch(f"{GROUP}-{GROUP}", code)
    assert caller.answer(f" {code.lower().replace('-', ' ')}\n").status_code == 303


def test_nothing_is_granted_without_a_code(caller):
    assert caller.answer("").status_code == 410
    code = caller.pairing_code()
    assert caller.answer("").status_code == 401
    assert caller.answer(code).status_code == 303


def test_a_code_works_once_even_in_a_race(caller):
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(caller.answer, [caller.pairing_code()] * 4)
    assert sorted(each.status_code for each in responses) == [303, 410, 410, 410]


def test_a_code_lasts_five_minutes(caller, authority, clock):
    pairing = authority.new_pairing()
    assert pairing.expires_at == (clock.now + 5 * MINUTE) * 1000
    clock.now += 5 * MINUTE - 1
    assert authority.summary().pairing_active
    clock.now += 1
    assert caller.answer(pairing.pairing_code).status_code == 410


def test_a_new_code_cancels_the_last(caller):
    old, new = caller.pairing_code(), caller.pairing_code()
    assert caller.answer(old).status_code == 401
    assert caller.answer(new).status_code == 303


def test_four_slips_are_forgiven(caller):
    code = caller.pairing_code()
    assert [caller.answer(WRONG).status_code for _ in range(4)] == [401] * 4
    assert caller.answer(code).status_code == 303


def test_the_fifth_spoils_the_code_but_not_the_next(caller):
    code = caller.pairing_code()
    assert spoil(caller) == [401, 401, 401, 401, 410]
    assert caller.answer(code).status_code == 410
    assert caller.answer(caller.pairing_code()).status_code == 303


def test_a_stranger_who_spoils_every_code_cannot_keep_the_owner_out(caller):
    for _ in range(3):
        assert len(caller.pairing_code()) == 9
        spoil(caller)
    code = caller.pairing_code()
    assert re.fullmatch("-".join([GROUP] * 4), code)
    assert spoil(caller) + spoil(caller) == [401] * 10
    assert caller.answer(code).status_code == 303
    assert len(caller.pairing_code()) == 9
