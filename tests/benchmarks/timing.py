"""Ratios of medians. The rivals take turns, so that a busy spell of the machine falls on all of them."""

import os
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


def timed(work):
    """Its result, its seconds, and the processor seconds of this process and its workers."""
    start = time.perf_counter()
    used = sum(os.times()[:4])
    return work(), time.perf_counter() - start, sum(os.times()[:4]) - used


def compare(rounds, rival, works):
    """`works` maps a name to a function and its target, as a multiple of the rival's time."""
    functions = [rival, *(work for work, _ in works.values())]
    turns = [[timed(function)[1:] for function in functions] for _ in range(rounds)]
    theirs, *ours = ([statistics.median(values) for values in zip(*own)] for own in zip(*turns))
    for (what, (_, target)), own in zip(works.items(), ours):
        within(what, own[0], theirs[0], target)
        within(f"{what}, in processor time", own[1], theirs[1], target)


def faster(what, ours, theirs, target, arrived=True):
    """`arrived` is whether ours reached the same result. If not, its speed meets no target."""
    ratio = f"{theirs / ours:.2f} times faster{'' if arrived else ', but to a worse result'}; target {target}"
    _report(what, ours, theirs, ratio, arrived and theirs / ours >= target)


def within(what, ours, theirs, target):
    _report(what, ours, theirs, f"{ours / theirs:.2f} times its time; target {target}", ours / theirs <= target)


def _report(what, ours, theirs, ratio, met):
    print(f"{what}: {ours:.3g} s against {theirs:.3g} s, {ratio}: {'met' if met else 'MISSED'}", flush=True)
