"""Converted models, in the user's cache. A model's folder appears whole or not at all."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

from logos import system
from logos.models.local.progress import Pulse, progress, say
from logos.tools import ModelError

LAYOUT = 1  # Of a converted model. Raise it when the graph changes.


def cache_root() -> Path:
    if chosen := os.environ.get("LOGOS_CACHE"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("logos", appauthor=False)


def cache_name(source: str | Path) -> str:
    if isinstance(source, str):
        return f"{source.replace('/', '--')}-v{LAYOUT}"
    # A folder whose files change is another model.
    files = sorted(path for path in source.iterdir() if path.suffix in (".json", ".safetensors"))
    state = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return f"{source.name}-{hashlib.sha256(ascii(state).encode()).hexdigest()[:12]}-v{LAYOUT}"


def converted(source: str | Path, pulse: Pulse) -> Path:
    """The converted form of a repository or a folder, made now if need be."""
    models = cache_root() / "models"
    try:
        target = models / cache_name(source)
        if not target.exists():
            models.mkdir(parents=True, exist_ok=True)
            with locked(models / f"{target.name}.lock", pulse):
                if not target.exists():
                    build(source, target, pulse)
    except OSError as error:
        raise ModelError(
            f"Could not prepare {source} in {models}: {error}. LOGOS_CACHE chooses another folder."
        ) from None
    return target


@contextlib.contextmanager
def locked(path: Path, pulse: Pulse) -> Iterator[None]:
    """The system drops this lock when its holder dies."""
    lock = filelock.FileLock(path)
    for tries in itertools.count():
        with contextlib.suppress(filelock.Timeout):
            held = lock.acquire(timeout=0.2)
            break
        if not tries:
            say("Waiting for another process that is preparing this model.")
        pulse()
    with held:
        yield


def build(source: str | Path, target: Path, pulse: Pulse) -> None:
    from logos.models.local.convert import convert
    from logos.models.local.download import Download, in_hub_cache

    work = target.with_name(f"{target.name}.partial")
    draft = work / "converted"
    draft.mkdir(parents=True, exist_ok=True)
    say(f"Preparing {source} in {target}. This happens once.")
    folder, download = source if isinstance(source, Path) else in_hub_cache(source), None
    if folder is None:
        folder = work / "download"
        download = Download(str(source), folder, pulse)
    with progress("Converting", 100, pulse) as report:
        try:
            for percent in convert(folder, draft, download.wait if download else lambda *_: None):
                if not download or download.done():  # One bar at a time.
                    report(percent)
            if download:
                download.finish()
        except (ValueError, KeyError) as error:
            if download:
                if download.done() or isinstance(error, json.JSONDecodeError):  # The checksum may show the real cause.
                    download.finish()
                shutil.rmtree(folder, ignore_errors=True)  # Or a new try would carry on from the same bytes.
            raise ModelError(f"The weights of {source} cannot be used: {error}. Download them again.") from None
        finally:
            if download:
                download.stop()
        report(100)
    for path in draft.iterdir():  # On disk before the rename, or a power cut could leave a hollow model.
        with path.open("r+b") as file:
            system.sync(file.fileno())
    draft.rename(target)
    shutil.rmtree(work)
