"""One line of the table: what was measured, beside what, and whether its target holds."""

from dataclasses import dataclass

HEADING = "| Work | hitch | Baseline | Result | Target | Holds |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    baseline: str = ""
    result: str = ""
    target: str = ""
    # None for a row that has no target.
    holds: bool | None = None

    def __str__(self):
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        cells = (self.work, self.ours, self.baseline, self.result, self.target, verdict)
        return f"| {' | '.join(cells)} |"


def faster(work, ours, name, baseline, times=None):
    """`ours` must be at least `times` faster than the sample `baseline`, which is called `name`."""
    ratio = baseline.median / ours.median
    target, holds = (f"{times:g} times faster", ratio >= times) if times else ("", None)
    result = f"{ratio:.1f} times faster" if ratio >= 1 else f"{1 / ratio:.1f} times slower"
    return Row(work, str(ours), f"{name}: {baseline}", result, target, holds)


def within(work, ours, name, baseline, times=None, empty=None):
    """`ours` may take `times` as long as `baseline`, plus the sample `empty` if there is one."""
    ratio = (ours.median - (empty.median if empty else 0)) / baseline.median
    plus = ", plus an empty call" if empty else ""
    target, holds = (f"at most {times:g} times", ratio <= times) if times else ("", None)
    return Row(work, str(ours), f"{name}: {baseline}", f"{ratio:.2f} times{plus}", target, holds)


def under(work, amount, limit, unit):
    return Row(work, f"{amount:.1f} {unit}", target=f"under {limit} {unit}", holds=amount < limit)
