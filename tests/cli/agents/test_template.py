import pytest
from hypothesis import given
from hypothesis import strategies as st

from hitch.common.errors import HitchError
from hitch_cli.agents.template import MAX_WORD_BYTES, CommandTemplate


def filled(command, text="Do it", root="/app"):
    template = CommandTemplate.parse(command, names=["root"], texts=["text"], files=["file"])
    return template.fill({"root": root, "text": text, "file": "/state/plan.md"})


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_is_one_word_and_is_not_expanded_again(text):
    text = f"$(x) '{{{{root}}}} \\1 {text}"
    assert filled("agent --in={{root}} {{text}}", text) == ("agent", "--in=/app", text)


@pytest.mark.parametrize(
    ("refused", "twin"),
    [
        ("agent {{txet}}", "agent {{text}}"),
        ("agent {{ text }}", """agent '{"a":{"b":1}}'"""),
        ("agent 'open", "agent 'shut'"),
        ("", "agent"),
        ("cat {{file}} | agent", "sh -c 'cat {{file}} | agent'"),
        ("{{text}}", "{{root}}/agent {{text}}"),
        ("{{file}}", "agent {{file}}"),
        ("sh {{file}}", "sh agent.sh {{file}}"),
        ("sh -c 'agent {{text}}'", """sh -c 'agent "$1"' sh {{text}}"""),
        ("/bin/bash -o pipefail -lc 'agent {{text}}'", "/bin/bash -o pipefail agent {{text}}"),
        ("bash -c -- 'agent {{text}}'", "bash -c -- agent bash {{text}}"),
        ("env A=1 zsh -c {{text}}", "env A={{text}} zsh -c agent"),
        ("timeout 5 {{text}}", "timeout 5 agent {{text}}"),
        ("python3.11 -W ignore -c {{text}}", "python3.11 agent.py -p {{text}}"),
        ("node --eval={{text}}", "node agent.js --task={{text}}"),
        ("ssh box agent {{text}}", "agent watch {{text}}"),
    ],
)
def test_a_template_that_is_refused_beside_one_that_is_not(refused, twin):
    with pytest.raises(HitchError, match="The command"):
        filled(refused)
    assert filled(twin)


def test_a_path_enters_a_script_only_if_it_needs_no_quoting():
    assert filled("sh -c 'cd {{root}}'") == ("sh", "-c", "cd /app")
    assert filled("sh {{root}}/agent", root="/a b") == ("sh", "/a b/agent")
    with pytest.raises(HitchError, match="needs quoting"):
        filled("sh -c 'cd {{root}}'", root="/a;b")


def test_a_text_is_never_an_option():
    assert filled("agent {{text}} --say={{text}}", "--yolo") == ("agent", " --yolo", "--say=--yolo")


@pytest.mark.parametrize("text", ["a\0b", "x" * (MAX_WORD_BYTES + 1)], ids=["nul", "long"])
def test_a_text_that_no_argument_can_hold(text):
    with pytest.raises(HitchError, match="cannot take"):
        filled("agent {{text}}", text)
