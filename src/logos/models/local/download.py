"""Fetches a model from the Hugging Face hub.

The hub's own downloader starts over after an interruption, and checks only the size of what comes over HTTP.
"""

import errno
import hashlib
import json
import re
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from logos.models.local.progress import Pulse, progress, say, size
from logos.models.local.weights import FAMILY, control_tokens, read_config
from logos.tools import ModelError

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
SILENCE_SECONDS = 60
CHUNK = 2**18  # Bytes between two pulses. Each pulse is a message to the runtime.


def in_hub_cache(repo: str) -> Path | None:
    """The model's folder, if another program has already downloaded it."""
    found = hub.try_to_load_from_cache(repo, SINGLE)
    if isinstance(found, str):
        folder = Path(found).parent
        if (folder / "config.json").exists() and (folder / "tokenizer.json").exists():
            return folder
    return None


class Download:
    """Fills a folder with a model's files, carrying on from whatever an earlier try left there.

    The weights arrive on a thread, so that they can be converted meanwhile. They are unchecked until `finish` returns.
    """

    def __init__(self, repo: str, folder: Path, pulse: Pulse) -> None:
        folder.mkdir(exist_ok=True)
        # The small files come first, so that an unusable model is refused before its weights are fetched.
        HubFile(repo, "config.json", folder).fetch(pulse)
        read_config(folder)
        HubFile(repo, "tokenizer.json", folder).fetch(pulse)
        control_tokens(folder)
        names = [SINGLE]
        if not describe(repo, SINGLE) and describe(repo, INDEX):
            HubFile(repo, INDEX, folder).fetch(pulse)
            shards = json.loads((folder / INDEX).read_bytes())["weight_map"].values()
            names = sorted({Path(name).name for name in shards})
        self._shards = {name: HubFile(repo, name, folder) for name in names}
        thread = futures.ThreadPoolExecutor(1, "download")
        self._job = thread.submit(self._fetch, pulse)
        thread.shutdown(wait=False)

    def _fetch(self, pulse: Pulse) -> None:
        for shard in self._shards.values():
            shard.fetch(pulse, announce=True)

    def wait(self, path: Path, length: int) -> None:
        shard = self._shards.get(path.name)
        while not self.done() and not (shard and shard.arrived >= length):
            futures.wait([self._job], timeout=0.05)
        if self.done():
            self.finish()

    def done(self) -> bool:
        return self._job.done()

    def finish(self) -> None:
        self._job.result()

    def stop(self) -> None:
        for shard in self._shards.values():
            shard.is_wanted = False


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


class HubFile:
    """A file on the hub, and its copy in a folder."""

    def __init__(self, repo: str, name: str, folder: Path) -> None:
        remote = describe(repo, name)
        if remote is None:
            raise ModelError(f"{repo} has no {name}. {FAMILY}")
        self.repo, self.name, self.total, self.etag = repo, name, remote.size or 0, remote.etag or ""
        self.is_wanted = True
        self.arrived = 0  # Bytes that may be read: they will not be written again.
        # Named by its version, so that a file that changed on the hub is never continued.
        self.part = folder / f"{hashlib.sha256(f'{name} {remote.etag}'.encode()).hexdigest()[:16]}.part"
        self.part.touch()
        (folder / name).unlink(missing_ok=True)
        (folder / name).hardlink_to(self.part)  # Windows lets few users make a symbolic link.

    def fetch(self, pulse: Pulse, announce: bool = False) -> None:
        with self.part.open("rb") as file:
            self._digest, have = hashlib.file_digest(file, "sha256"), file.tell()
        if not self.total or have < self.total:
            if announce:
                kept = f", of which {size(have)} is already here" if have else ""
                say(f"Downloading {self.name}: {size(self.total)}{kept}.")
            with progress("Downloading", self.total, pulse) as report:
                self._append(report if announce else lambda _: pulse())
        if not self._intact():
            self.part.unlink()
            raise ModelError(f"The download of {self.name} from {self.repo} was damaged. Try again.", retry=True)

    def _append(self, report: Callable[[int], None]) -> None:
        with self.part.open("ab") as file:
            headers = {"Accept-Encoding": "identity"}
            if token := hub.get_token():
                headers["Authorization"] = f"Bearer {token}"
            if file.tell():
                headers["Range"] = f"bytes={file.tell()}-"
            url = hub.hf_hub_url(self.repo, self.name)
            try:
                with hub.get_session().stream("GET", url, headers=headers, timeout=SILENCE_SECONDS) as response:
                    response.raise_for_status()
                    if response.status_code != 206:  # The server sends it all.
                        file.truncate(file.seek(0))
                        self._digest = hashlib.sha256()
                    for chunk in response.iter_bytes(CHUNK):
                        if not self.is_wanted:
                            raise futures.CancelledError
                        file.write(chunk)
                        file.flush()
                        self._digest.update(chunk)
                        self.arrived = file.tell()
                        report(self.arrived)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise failure(self.repo, error) from None

    def _intact(self) -> bool:
        if self.total and self.part.stat().st_size != self.total:
            return False
        # Only large files are tagged with their SHA-256.
        return not re.fullmatch("[0-9a-f]{64}", self.etag) or self._digest.hexdigest() == self.etag
