"""Paging two streams by one offset."""

from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from hitch.common import replies
from hitch.sandbox.output import KEPT_BYTES, OutputTranscript, StreamName

BUDGET = 60


def pages(transcript, budget=BUDGET):
    found = [transcript.page(0, budget)]
    while found[-1].end < transcript.size:
        found.append(transcript.page(found[-1].end, budget))
    return found


def restored(transcript):
    return OutputTranscript.restored(
        transcript.size, transcript.kept(), transcript.packed_sources()
    )


@given(st.text(max_size=25), st.text(max_size=25), st.integers(1, 9))
def test_pages_add_up_to_each_stream_however_the_bytes_came(stdout, stderr, step):
    with patch("hitch.sandbox.output.KEPT_BYTES", 105):
        transcript = OutputTranscript()
        for start in range(0, 100, step):
            transcript.add(StreamName.STDOUT, stdout.encode()[start : start + step])
            transcript.add(StreamName.STDERR, stderr.encode()[start : start + step])
        for found in (pages(transcript), pages(restored(transcript))):
            assert "".join(page.stdout for page in found) == stdout
            assert "".join(page.stderr for page in found) == stderr
            assert all(replies.cost(p.stdout) + replies.cost(p.stderr) <= BUDGET for p in found)


@given(st.lists(st.tuples(st.sampled_from(StreamName), st.binary(max_size=40))))
def test_any_bytes_are_counted_and_paged_to_their_end(writes):
    with patch("hitch.sandbox.output.KEPT_BYTES", 50):
        transcript = OutputTranscript()
        for source, data in writes:
            transcript.add(source, data)
        transcript.close()
        size = sum(len(data) for _, data in writes)
        assert pages(transcript)[-1].end == pages(restored(transcript))[-1].end == size


def test_only_the_start_and_the_end_are_kept():
    transcript = OutputTranscript()
    for letter in b"abcde":
        transcript.add(StreamName.STDOUT, bytes([letter]) * KEPT_BYTES)
    for each in (transcript, restored(transcript)):
        first, last = pages(each, budget=2 * KEPT_BYTES)
        assert (first.stdout, last.stdout) == ("a" * KEPT_BYTES, "e" * KEPT_BYTES)
        assert (first.end, last.start) == (KEPT_BYTES, 4 * KEPT_BYTES)
        assert each.page(10**30, BUDGET).end == 5 * KEPT_BYTES
