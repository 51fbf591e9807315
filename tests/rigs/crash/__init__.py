"""Each of Logos's processes killed in turn, beside a bank that keeps its own ledger."""
