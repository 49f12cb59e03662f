"""Timing two things side by side."""

import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    seconds: list

    @property
    def median(self):
        return statistics.median(self.seconds)

    @property
    def p95(self):
        return sorted(self.seconds)[round(0.95 * (len(self.seconds) - 1))]

    def __str__(self):
        scale, unit = (1, "s") if self.median >= 1 else (1000, "ms")
        return f"{self.median * scale:.1f} {unit} ({self.p95 * scale:.1f})"


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleaved(rounds, *works, between=lambda: None):
    """One sample for each of `works`. They take turns, so that a noisy minute hits them all."""
    samples = [Sample([]) for _ in works]
    for _ in range(rounds):
        for work, sample in zip(works, samples, strict=True):
            between()
            sample.seconds.append(timed(work))
    return samples
