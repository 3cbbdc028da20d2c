"""Benchmarks. Run them from the project's root, as `python -m bench.AREA.run`."""

import sys
from pathlib import Path

# They start servers in the same way as the tests.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
