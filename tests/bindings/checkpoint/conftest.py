"""The tests here import examples."""

import os
import sys
from pathlib import Path

sys.path += [
    str(Path(__file__).parents[3] / "examples" / name) for name in ("pytorch", "checkpoint")
]
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
