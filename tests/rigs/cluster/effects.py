"""The effects' own ledger."""

import os


def record(*words):
    with open(os.environ["CLUSTER_LEDGER"], "a") as ledger:
        ledger.write(" ".join(words) + "\n")


def lines():
    with open(os.environ["CLUSTER_LEDGER"]) as ledger:
        return ledger.read().splitlines()
