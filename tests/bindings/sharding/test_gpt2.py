"""The example in examples/weight_sync."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import downloads

TOP = Path(__file__).parents[3]


@downloads
def test_servers_compute_the_trainers_logits():
    environment = os.environ | {"PYTHON": sys.executable}
    output = subprocess.check_output(TOP / "examples/weight_sync/run", env=environment, text=True)
    errors = re.findall(r"version (\d): .* off by (\S+)", output)
    assert [(version, float(error) < 1e-3) for version, error in errors] == [
        ("1", True),
        ("2", True),
    ]
