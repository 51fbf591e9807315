"""Fetches a model from the Hugging Face hub.

The hub's own downloader starts over after an interruption, and checks only the size of what comes over HTTP.
"""

import errno
import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from logos.models.local.progress import Pulse, progress, say, size
from logos.models.local.weights import FAMILY, control_tokens, read_config
from logos.tools import ModelError

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
SILENCE_SECONDS = 60


def in_hub_cache(repo: str) -> Path | None:
    """The model's folder, if another program has already downloaded it."""
    found = hub.try_to_load_from_cache(repo, SINGLE)
    if isinstance(found, str):
        folder = Path(found).parent
        if (folder / "config.json").exists() and (folder / "tokenizer.json").exists():
            return folder
    return None


def download(repo: str, folder: Path, pulse: Pulse) -> Path:
    """Fill `folder` with the model's files, carrying on from whatever an earlier try left there."""
    folder.mkdir(exist_ok=True)
    # The small files come first, so that an unusable model is refused before its weights are fetched.
    fetch(repo, ["config.json"], folder, pulse)
    read_config(folder)
    fetch(repo, ["tokenizer.json"], folder, pulse)
    control_tokens(folder)
    if describe(repo, SINGLE) or not describe(repo, INDEX):
        shards = [SINGLE]
    else:
        fetch(repo, [INDEX], folder, pulse)
        shards = sorted({Path(name).name for name in json.loads((folder / INDEX).read_bytes())["weight_map"].values()})
    fetch(repo, shards, folder, pulse, announce=True)
    return folder


def describe(repo: str, name: str) -> hub.HfFileMetadata | None:
    try:
        return hub.get_hf_file_metadata(hub.hf_hub_url(repo, name), timeout=SILENCE_SECONDS)
    except errors.EntryNotFoundError:
        return None
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        raise failure(repo, error) from None


def failure(repo: str, error: Exception) -> ModelError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return ModelError(
            f"The Hugging Face hub has no model {repo} that you may read (HTTP {status}). "
            "Check the name, or set HF_TOKEN if it is private or gated."
        )
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    return ModelError(
        f"Could not download {repo}: {cause}. Only its first use needs the network; a new try carries on.",
        retry=not isinstance(error, errors.OfflineModeIsEnabled),
    )


def fetch(repo: str, names: list[str], folder: Path, pulse: Pulse, announce: bool = False) -> None:
    for name in names:
        remote = describe(repo, name)
        if remote is None:
            raise ModelError(f"{repo} has no {name}. {FAMILY}")
        # Named by its version, so that a file that changed on the hub is never continued.
        part = folder / f"{hashlib.sha256(f'{name} {remote.etag}'.encode()).hexdigest()[:16]}.part"
        part.touch()
        total, have = remote.size or 0, part.stat().st_size
        if not total or have < total:
            if announce:
                kept = f", of which {size(have)} is already here" if have else ""
                say(f"Downloading {name} of {repo}: {size(total)}{kept}. This happens once.")
            with progress("Downloading", total, pulse) as report:
                _append(repo, name, part, report if announce else lambda _: pulse())
        if not _intact(part, remote):
            part.unlink()
            raise ModelError(f"The download of {name} from {repo} was damaged. Try again.", retry=True)
        (folder / name).unlink(missing_ok=True)
        (folder / name).hardlink_to(part)  # Windows lets few users make a symbolic link.


def _append(repo: str, name: str, part: Path, report: Callable[[int], None]) -> None:
    with part.open("ab") as file:
        headers = {"Accept-Encoding": "identity"}
        if token := hub.get_token():
            headers["Authorization"] = f"Bearer {token}"
        if file.tell():
            headers["Range"] = f"bytes={file.tell()}-"
        url = hub.hf_hub_url(repo, name)
        try:
            with hub.get_session().stream("GET", url, headers=headers, timeout=SILENCE_SECONDS) as response:
                response.raise_for_status()
                if response.status_code != 206:  # The server sends it all.
                    file.truncate(file.seek(0))
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    report(file.tell())
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise failure(repo, error) from None


def _intact(part: Path, remote: hub.HfFileMetadata) -> bool:
    if remote.size and part.stat().st_size != remote.size:
        return False
    if not re.fullmatch("[0-9a-f]{64}", remote.etag or ""):  # Only large files are tagged with their SHA-256.
        return True
    with part.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == remote.etag
