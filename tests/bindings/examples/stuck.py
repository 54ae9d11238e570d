"""For torchrun: on its first try, rank 1 never comes to a barrier. It imports no torch."""

import os
import signal
import sys
from pathlib import Path

import meshcomms

folder, attempt = Path(sys.argv[1]), os.environ["TORCHELASTIC_RESTART_COUNT"]
with meshcomms.new_comm() as comm:
    rank = comm.get_rank()
    work = comm.barrier(async_op=True) if (attempt, rank) != ("0", 1) else None
    (folder / f"draft{rank}").write_text(str(os.getpid()))
    (folder / f"draft{rank}").rename(folder / f"try{attempt}-rank{rank}")
    while attempt == "0":  # so only torchrun ends it
        signal.pause()
    work.wait()
