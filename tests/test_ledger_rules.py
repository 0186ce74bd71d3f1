from itertools import product

import numpy as np
from ledger import claims, rules
from ledger.results import Interval

SUPPORT = {rules.YES: 2, rules.NEAR: 1, rules.UNCLEAR: 0, rules.NO: 0}


def about(value, half_width):
    return Interval(value, value - half_width, value + half_width)


def test_a_noisier_interval_never_earns_a_better_verdict():
    judges = [
        lambda value, half_width: rules.on_lead(about(value, half_width), 1.5),
        lambda value, half_width: rules.on_value(about(97 + value, half_width), 98.2),
        lambda value, half_width: rules.on_smallness([about(value, half_width)], 2),
    ]
    for judge, value in product(judges, np.arange(-3, 3, 0.1)):
        support = [SUPPORT[judge(value, half_width)] for half_width in np.arange(0, 4, 0.1)]
        assert support == sorted(support, reverse=True)


def test_twice_the_printed_error_is_not_approached():
    verdicts = [rules.on_value(about(ours, 0.05), 98) for ours in (97.8, 97.2, 97.0, 96.0)]
    assert verdicts == [rules.YES, rules.NEAR, rules.UNCLEAR, rules.NO]


def test_tests_that_disagree_do_not_reproduce_a_claim():
    assert rules.overall([]) == rules.UNTESTED
    assert rules.overall([rules.YES, rules.NO]) == rules.MIXED
    assert rules.overall([rules.YES, rules.UNCLEAR]) == rules.UNCLEAR


def test_a_claim_without_a_test_has_one_row_and_no_section():
    papers = {"A paper": [claims.Claim("A claim", "Table I", "It needs people.")]}
    assert "| A claim (Table I) | It needs people. |" in claims.untested(papers)
    assert "A claim" not in claims.summary(papers) + claims.sections(papers["A paper"])
