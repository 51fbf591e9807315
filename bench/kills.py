"""Workflows, behaviors and teams under SIGKILL. `--help` lists the trials."""

from rigs.kills.trials import main

main()
