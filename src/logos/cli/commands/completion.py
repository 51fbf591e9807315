from typing import Literal

from logos.cli.app import build
from logos.cli.options import COMMON, Common
from logos.cli.text import write_json


def completion(shell: Literal["bash", "zsh", "fish"], /, *, common: Common = COMMON) -> None:
    """
    Args:
        shell: Save the script to a file, and `source` that file where this shell starts.
    """
    script = build().generate_completion(shell=shell)
    if shell == "zsh":  # It is written for a folder on `fpath`. With this, it can be sourced like the others.
        script += "compdef _cyclopts_logos logos"
    if common.json:
        write_json({"shell": shell, "script": script})
    else:
        print(script)
