"""Times whole processes from outside, in turn, so that each contender meets the same machine."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import servers
from support.karez import BINARY

KAREZ = str(BINARY)
DATA: Path = servers.CACHE / "bench"
NO_TELEMETRY = {"AWS_EC2_METADATA_DISABLED": "true", "DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}

Command = Sequence[str | Path]


@dataclass(frozen=True, order=True)
class Timing:
    wall: float
    cpu: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall:.3f} s, {self.cpu:.2f} s CPU, {self.peak_mb:.0f} MB"


def measure(command: Command) -> Timing:
    """Runs the command, which must succeed. GNU time stands between, or the child would inherit our own peak."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%U %S %M", "-o", usage.name, *map(str, command)]
        result = subprocess.run(timed, env=os.environ | NO_TELEMETRY, capture_output=True, text=True)
        wall = time.perf_counter() - start
        if result.returncode:
            raise RuntimeError(f"{command} failed:\n{result.stderr}")
        user, system, peak_kb = map(float, usage.read().split())
    return Timing(wall, user + system, peak_kb / 1024)


def compare(
    contenders: Mapping[str, Command],
    before: Callable[[str], object] = lambda name: None,
    after: Callable[[str], object] = lambda name: None,
    repeats: int = 3,
) -> dict[str, Timing]:
    """The median run of each contender. `before` resets its output and `after` checks it, outside the clock."""
    runs: dict[str, list[Timing]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, command in contenders.items():
            before(name)
            os.sync()  # Or one contender would wait for the disk to take the files of the last.
            runs[name].append(measure(command))
            after(name)
    return {name: sorted(timings)[len(timings) // 2] for name, timings in runs.items()}


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def size_mb(folder: Path, pattern: str = "*.parquet") -> float:
    return sum(path.stat().st_size for path in folder.rglob(pattern)) / 1e6


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the same disk as the data, as /tmp may be memory."""
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        yield Path(folder)


@contextmanager
def server(kind: str) -> Iterator[Any]:
    """A `support.servers.Server`: the one in KAREZ_SERVERS, else one that lasts for the block."""
    kept = os.environ.get("KAREZ_SERVERS")
    root = Path(kept or tempfile.mkdtemp(prefix="karez-servers-"))
    try:
        yield servers.start(kind, root)
    finally:
        if not kept:
            servers.stop(root)
