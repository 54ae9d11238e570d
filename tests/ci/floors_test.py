"""scripts/floors passes a tree that keeps its floors, and names each way of breaking them."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/floors"
PYTHON = "bindings/python/meshcomms"
SOUND = {
    "comms/src/apps/sync/sync.h": '#include "leaves/util/util.h"\n#include <meshcomms/comms.h>',
    "comms/src/ops/p2p/p2p.h": '#include "core/comm.h"',
    "comms/src/ops/window/window.h": '#include "ops/p2p/p2p.h"',
    "comms/src/core/comm.h": '#include "leaves/util/util.h"',
    "comms/src/leaves/util/util.h": "",
    "transport/src/base/log.h": "",
    "transport/src/providers/shm/shm.h": '#include "providers/tcp/tcp.h"',
    "transport/src/providers/tcp/tcp.h": '#include "base/log.h"',
    f"{PYTHON}/__init__.py": "from .sharding import plan",
    f"{PYTHON}/errors.py": "import os",
    f"{PYTHON}/sharding/__init__.py": "from .. import errors\nfrom ._plans import plan",
    f"{PYTHON}/sharding/_plans.py": "from ..errors import Error",
}


def check(changes):
    with tempfile.TemporaryDirectory() as root:
        for name, text in {**SOUND, **changes}.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        command = [sys.executable, SCRIPT, root]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Floors(unittest.TestCase):
    def assert_finds(self, name, text, finding):
        result = check({name: text})
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn(finding, result.stdout)
        self.assertIn(name, result.stdout)

    def test_a_sound_tree_passes(self):
        result = check({})
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "", ""))

    def test_an_include_from_a_higher_floor_is_named_however_it_is_spelt(self):
        for include in ('"ops/p2p/p2p.h"', "<ops/p2p/p2p.h>", '"../ops/p2p/p2p.h"'):
            self.assert_finds("comms/src/core/a.c", f"#include {include}", "core may not use ops")
        self.assert_finds(
            "transport/src/base/a.c", '#include "providers/tcp/tcp.h"', "may not use providers"
        )

    def test_an_application_may_not_see_the_core(self):
        self.assert_finds("comms/src/apps/sync/a.c", '#include "core/comm.h"', "may not use core")

    def test_a_file_must_be_on_a_floor(self):
        self.assert_finds("comms/src/misc/a.c", "", "is on no floor")

    def test_a_circle_of_folders_within_a_floor_is_named(self):
        self.assert_finds("comms/src/ops/p2p/a.c", '#include "ops/window/window.h"', "a circle")
        self.assert_finds(
            "transport/src/providers/tcp/a.c", '#include "providers/shm/shm.h"', "a circle"
        )

    def test_a_circle_of_modules_is_named_even_inside_a_function(self):
        for statement in (
            "from .sharding._plans import plan",
            "from .sharding import _plans",
            "from . import plan",
            "import meshcomms.sharding",
            "def late():\n    from meshcomms import sharding",
        ):
            self.assert_finds(f"{PYTHON}/errors.py", statement, "a circle")


if __name__ == "__main__":
    unittest.main()
