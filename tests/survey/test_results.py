"""What the survey reads from a runner's output, and what it then claims."""

import pytest

from survey.results import HEADING, Trial, compare_failures, count_skipped, format_row, list_failed


@pytest.mark.parametrize(
    ("in_hitch", "plain_code", "plain", "expected"),
    [
        ("FAILED a\nFAILED b", 1, "FAILED a", "b"),
        ("FAILED a", 1, "FAILED a", "none"),
        ("___ a[1] ___\n___ b ___", 1, "___ b ___", "a[1]"),
        ("FAIL: a (b)\nERROR: c (b)", 1, "FAIL: a (b)", "c"),
        (" 1/2 shop:a   FAIL   0.01s", 0, "", "shop:a"),
        ("npm error", 1, "npm error", "not comparable"),
        ("npm error", 1, "FAILED a", "not comparable"),
        ("FAILED a", None, "", "not comparable"),
        ("FAILED (errors=1)", 1, "FAILED (errors=1)", "not comparable"),
        ("npm error", 0, "", "(the run)"),
    ],
)
def test_only_named_failures_are_compared(in_hitch, plain_code, plain, expected):
    assert compare_failures(list_failed(in_hitch), plain_code, plain) == expected


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("=== 1 failed, 7 passed, \x1b[33m12 skipped\x1b[0m, 2 warnings in 1.47s ===", 12),
        ("OK (skipped=5)", 5),
        (" a.js (9 tests | 8 skipped) 1ms\n   Tests  30 passed | 8 skipped (38)\n" * 2, 16),
        ("Tests:       3 skipped, 4 passed, 7 total", 3),
        ("  5 passing (5ms)\n  1 pending", 1),
        ("ok 6 skip 9\n# skip  2", 2),
        ("Ok:      3\nSkipped:     4   ", 4),
        ("The following tests did not run:\n\t  2 - a (Skipped)", 1),
        ("=== 7 passed in 1s ===", 0),
    ],
)
def test_skipped_tests_are_counted_from_summaries(output, count):
    assert count_skipped(output) == count


def test_a_row_fits_the_heading():
    row = format_row("a", Trial(skipped=3, failed=list_failed(""), only_in_hitch="not comparable"))
    assert row.endswith("| 3 | no test named | not comparable |")
    assert {line.count("|") for line in HEADING.split("\n")} == {row.count("|")}
