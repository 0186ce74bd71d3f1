"""The tables of the ledger and the README, written from results/.

Every figure comes from a result file and every verdict from a rule on those figures.
"""
