"""What a command printed, without its terminal escape sequences."""

import pytest

from hitch.sandbox.output import CommandOutput, StreamName

COLOURED = (
    "\x1b[1;38;5;196mFAILED\x1b[0m é \x1b]8;;http://localhost/\x1b\\link\x1b]8;;\x1b\\"
    "\x1b]0;title\a\x1b(B\x1b[?25l\x1b7 [0m\n"
)


def print_in_steps(text, step):
    output, data = CommandOutput(), text.encode()
    for start in range(0, len(data), step):
        for source in StreamName:
            output.add(source, data[start : start + step])
    output.close()
    return output


@pytest.mark.parametrize("step", [1, 2, 3, 7, 1000])
def test_escapes_are_in_no_excerpt_page_or_offset_however_the_bytes_came(step):
    output, plain = print_in_steps(COLOURED, step), "FAILED é link [0m\n"
    assert [(e.text, e.dropped_bytes) for e in output.excerpts(1000)] == [(plain, 0)] * 2
    page = output.transcript.page(0, 1000)
    assert (page.stdout, page.stderr, page.end) == (plain, plain, 2 * len(plain.encode()))


@pytest.mark.parametrize("step", [1, 10_000])
@pytest.mark.parametrize("text", ["\x1b]0;a\nerror\n\a", "\x1b]" + "a" * 3000 + "\a", "\x1b]error"])
def test_an_escape_that_does_not_end_swallows_nothing(text, step):
    assert print_in_steps(text, step).stdout.excerpt(10_000).text == text


def test_discarded_output_is_gone_with_its_unfinished_end():
    output = CommandOutput()
    output.add(StreamName.STDOUT, b"dummy \x1b]dummy")
    output.discard()
    output.close()
    assert (output.transcript.kept(), output.stdout.size) == (b"", 0)
