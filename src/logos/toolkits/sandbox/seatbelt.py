"""Confining a process on macOS. This has never been run on a Mac."""

from typing import Final

from logos.toolkits.sandbox.reach import Reach

PROGRAM: Final = "/usr/bin/sandbox-exec"
BASE: Final = """(version 1)
(allow default)
(deny file-write* signal process-info* appleevent-send lsopen job-creation)
(allow signal process-info* (target same-sandbox))
(allow file-write-data (regex #"^/dev/(null|zero|ptmx|dtracehelper|fd/[0-9]+)$"))
(deny mach-lookup (global-name "com.apple.SecurityServer"))"""
ONLINE: Final = """(deny network-outbound (remote unix-socket))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))"""
RULES: Final = {
    "write": "(allow file-read* file-write* {0}) (allow network-bind network-outbound {0})",
    "read": "(allow file-read* {0}) (deny file-write* {0})",
    "closed": "(deny file-read-data file-write* network-outbound {0})",
}


def prefix(reach: Reach) -> list[str]:
    """The last rule that matches wins, so folders come first. Paths are parameters, and so need no quoting."""
    rules = [(path, RULES[reach.rules[path]], "subpath") for path in sorted(reach.rules)]
    rules += [(path, "(deny file-write-unlink {0})", "literal") for path in sorted({*reach.pinned, *reach.rules})]
    lines = [rule.format(f'({match} (param "P{n}"))') for n, (_, rule, match) in enumerate(rules)]
    profile = "\n".join([BASE, ONLINE if reach.network else "(deny network*)", *lines])
    return [PROGRAM, "-p", profile, *(f"-DP{n}={path}" for n, (path, _, _) in enumerate(rules)), "--"]
