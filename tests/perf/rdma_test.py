"""Long calls on Soft-RoCE copy, receive and stripe as the manual says. Speed is not judged."""

import os
import sys
from pathlib import Path

from races import rdma
from races.build import Build
from races.sizes import MIB
from races.verbs import find_obstacle

SKIPPED = 77


def main() -> int:
    if obstacle := find_obstacle():
        print(f"skipped: {obstacle}")
        return SKIPPED
    figures: list[rdma.Figure] = []
    for table in rdma.run_in_guest(Build(Path(os.environ["PERF_TEST_BUILD"])), [MIB], rounds=0):
        assert isinstance(table, rdma.FigureTable)
        print(table.markdown(), end="\n\n")
        figures += table.figures
    assert len(figures) > 3 * len(rdma.CALLS)
    return 0 if all(figure.is_met() for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
