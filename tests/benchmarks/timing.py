"""Ratios of medians. The rivals take turns, so that a busy spell of the machine falls on all of them."""

import statistics
import time


def medians(rounds, *works):
    seconds = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, seconds):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in seconds]


def faster(what, ours, theirs, target, arrived=True):
    """`arrived` is whether ours reached the same result. If not, its speed meets no target."""
    ratio = f"{theirs / ours:.2f} times faster{'' if arrived else ', but to a worse result'}; target {target}"
    _report(what, ours, theirs, ratio, arrived and theirs / ours >= target)


def within(what, ours, theirs, target):
    _report(what, ours, theirs, f"{ours / theirs:.2f} times its time; target {target}", ours / theirs <= target)


def _report(what, ours, theirs, ratio, met):
    print(f"{what}: {ours:.3g} s against {theirs:.3g} s, {ratio}: {'met' if met else 'MISSED'}", flush=True)
