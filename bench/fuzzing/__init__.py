"""The targets of `bench.fuzz`. Each runs in a folder of its own."""
