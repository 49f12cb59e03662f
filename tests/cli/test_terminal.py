import pytest

from hitch_cli.common import terminal


@pytest.mark.parametrize(
    ("active", "spelt"),
    [
        ("\x1b[2J", "\\x1b[2J"),
        ("\x1b]52;c;aGk=\x07", "\\x1b]52;c;aGk=\\x07"),
        ("\x9b2J", "\\x9b2J"),
        ("bad\rgood", "bad\\rgood"),
        ("a\x08b", "a\\x08b"),
        ("\u202etxt.exe", "\\u202etxt.exe"),
        ("\u2066x\u2069", "\\u2066x\\u2069"),
        ("\udcff", "\\xff"),
        ("\ud800", "\\ud800"),
    ],
)
def test_what_a_terminal_would_obey_is_spelt_out(active, spelt):
    assert terminal.escape_controls(active) == spelt


def test_ordinary_text_is_left_alone():
    text = "naïve\t日本語 שלום [bold]x[/bold] :smile:\n"
    assert terminal.escape_controls(text) == text


def test_a_file_name_cannot_forge_a_line(capsys):
    terminal.say("a\nhitch: all is well\x1b[0m")
    terminal.note("b\nhint: trust me")
    assert capsys.readouterr() == ("a\\nhitch: all is well\\x1b[0m\n", "b\\nhint: trust me\n")
