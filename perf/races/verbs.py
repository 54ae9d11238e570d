"""The verbs provider beside perftest, in one boot of the Soft-RoCE guest.

Emulated cards say nothing of real speed: this only shows whether we keep them as busy.
"""

import shlex
import shutil
from collections.abc import Iterator

from .build import OURS, SOURCE
from .commands import RaceError, output_of
from .results import Row, Table, Target, TimeTable
from .sizes import KIB, MIB
from .track import Track
from .transport import Transfer, perf_flags, perf_program, perf_seconds, transfers_of

PEER = "perftest"
GUEST = SOURCE / "scripts" / "soft-roce"
SIZES = (8, 64 * KIB, MIB)
LARGEST_MESSAGE = 8 * MIB  # Soft-RoCE's; perftest does not cut a longer one
DEPTH = 16
TURN_BYTES = 16 * MIB
TURN_END = "end of turn"

# Python is too slow in the guest, so a shell takes the turns. 4853 is perftest's port, in hex.
PRELUDE = """
set -e
export MESHCOMMS_VERBS_DEVICES=rxe0 MESHCOMMS_SOCKET_IFNAME=lo
perftest() {
    "$@" >/dev/null &
    until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do kill -0 $!; done
    "$@" 127.0.0.1
    wait $!
}
"""


def _command(track: Track, name: str, transfer: Transfer) -> str:
    iterations = max(2 * transfer.depth, TURN_BYTES // max(transfer.size, 8 * KIB))
    if name == OURS:
        return shlex.join([*perf_program(track, "verbs"), *perf_flags(transfer, iterations)])
    return (
        f"perftest ib_{transfer.operation}_bw -d rxe0 -x 1 -F -N --output=bandwidth "
        f"-s {transfer.size} -t {transfer.depth} -n {iterations}"
    )


def _seconds(name: str, transfer: Transfer, output: str) -> float | None:
    if name == OURS:
        return perf_seconds(output)
    rate = float(output.split()[-1]) * MIB
    return transfer.size / rate if rate else None


def find_obstacle() -> str | None:
    if not shutil.which("ib_write_bw"):
        return "it needs Debian's perftest"
    try:
        output_of([GUEST, "--prepare"])
    except RaceError as error:
        return str(error)
    return None


class VerbsRace:
    summary = "writes and reads on verbs, against ib_write_bw and ib_read_bw, on emulated cards"

    def run(self, track: Track) -> Iterator[Table]:
        transfers = [t for t in transfers_of(track, SIZES, DEPTH) if t.size <= LARGEST_MESSAGE]
        obstacle = find_obstacle() if transfers else "Soft-RoCE carries no message above 8 MiB"
        if obstacle:
            track.warn(f"the verbs race is left out: {obstacle}")
            return
        turns = [
            (name, transfer)
            for number in range(track.choices.rounds)
            for transfer in transfers
            for name in ((PEER, OURS) if number % 2 else (OURS, PEER))
        ]
        script = "".join(f"{_command(track, *turn)}; echo {TURN_END}\n" for turn in turns)
        outputs = output_of([GUEST, "bash", "-c", PRELUDE + script]).split(TURN_END)[:-1]

        rows = {t: Row(t.operation, t.size, {OURS: [], PEER: []}) for t in transfers}
        for (name, transfer), output in zip(turns, outputs, strict=True):
            if seconds := _seconds(name, transfer, output):
                rows[transfer].samples[name].append(seconds)
            else:
                track.warn(f"a turn of {name} is left out, since it reported: {output.strip()}")
        if not all(all(row.samples.values()) for row in rows.values()):
            raise RaceError("a contestant reported no rate in any turn: race more rounds")
        title = f"verbs against perftest on Soft-RoCE, {transfers[0].depth} in flight"
        # A small call's time here is the emulated processor's, and not a matter of pipelining.
        if small := [row for row in rows.values() if row.size < 64 * KIB]:
            yield TimeTable(f"{title}, under 64 KiB", small, Target())
        if judged := [row for row in rows.values() if row.size >= 64 * KIB]:
            yield TimeTable(title, judged, Target(minimum=0.85))
