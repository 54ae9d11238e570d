"""python -m kv_rank SOCKET CORES_OF_RANK_0 CORES_OF_RANK_1"""

import os
import sys

if __name__ == "__main__":
    # Before any library is imported, so that every thread inherits the binding.
    os.sched_setaffinity(0, map(int, sys.argv[2 + int(os.environ["RANK"])].split(",")))

    from .orders import serve

    serve(sys.argv[1])
