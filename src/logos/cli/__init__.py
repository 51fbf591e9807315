"""The command line: a thin surface on `Runtime`, with no rules of its own. `app.py` lists the commands."""

import os
import signal
import sys
from typing import NoReturn

from logos.cli import signals


def main() -> NoReturn:
    try:
        signals.install()  # Before the slow imports, so that start-up can be interrupted too.
        from logos.cli.app import execute

        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except signals.Stopped as stop:
        print(f"\n{stop.advice}" if sys.stderr.isatty() else stop.advice, file=sys.stderr)
        status = 128 + signals.received[0]
    except BrokenPipeError:
        for stream in (1, 2):  # Python flushes them once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        status = 128 + signal.SIGPIPE
    signals.ignore()
    sys.exit(status)
