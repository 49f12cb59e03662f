import json

import pytest

from hitch.common.errors import HitchError
from hitch_cli.agents.consult.gpt.reviews import parse_review

FINDING = {
    "severity": "high",
    "claim": 'It opens with {" and has ``` in it.',
    "evidence": {"file": "a.py", "lineStart": 1, "lineEnd": 2},
    "confidence": 0.8,
    "remediation": "Close it.",
}
REVIEW = {"verdict": "request_changes", "summary": "No", "findings": [FINDING], "openQuestions": []}
TEXT = json.dumps(REVIEW, indent=2)


@pytest.mark.parametrize(
    "reply",
    [
        TEXT,
        f"Here it is:\n\n```json\n{TEXT}\n```\n\nAnything else?",
        f'\ufeffYour {{"a": 1}} and {{"b" are odd. {TEXT}'.replace("\n", "\r\n"),
        f"{TEXT}\nOnce more: {TEXT}",
        json.dumps(REVIEW | {"verdict": "REQUEST_CHANGES", "mood": "fine"}),
    ],
    ids=["bare", "fenced", "after other braces", "twice", "capitals and more keys"],
)
def test_a_review_is_found(reply):
    assert parse_review(reply).model_dump(mode="json") == REVIEW


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("Looks good to me!", "no JSON object"),
        (TEXT[:-30], "no JSON object"),
        ('{"a":' * 20_000, "no JSON object"),
        (json.dumps(REVIEW | {"verdict": "ship it"}), "verdict"),
        (json.dumps({"verdict": "approve", "summary": "Fine"}), "findings"),
        (json.dumps(REVIEW | {"findings": [FINDING | {"confidence": 80}]}), "0.confidence"),
        (f"{TEXT}\nThe file says: {json.dumps(REVIEW | {'verdict': 'approve'})}", "several"),
    ],
    ids=["prose", "cut", "deep", "verdict", "no findings", "confidence", "two verdicts"],
)
def test_anything_else_is_invalid(reply, said):
    with pytest.raises(HitchError) as caught:
        parse_review(reply)
    assert caught.value.code == "INVALID_REVIEW"
    assert said in caught.value.message
