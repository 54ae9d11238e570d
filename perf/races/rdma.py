"""What long calls cost on RDMA, by our counters and Soft-RoCE's, in one boot of the guest.

The counts hold for any card. The rates say only whether we keep an emulated one busy.
"""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .build import OURS, Build
from .commands import RaceError, output_of
from .results import Row, Table, Target, TimeTable, markdown_table, verdict
from .sizes import KIB, MIB, format_size
from .track import Track
from .verbs import GUEST, PRELUDE, find_obstacle

PACKET_BYTES = 4096  # the guest's MTU
# A rank that waits long asks its peer for a report, at most every 10 ms, and those are copied too.
REPORT_BYTES_PER_SECOND = MIB
LARGE = 16 * MIB
MAX_ROUNDS = 5
DEPTH = 16
JOB_END = "end of job"

BOTH_CARDS = "env -u MESHCOMMS_VERBS_DEVICES"
LIMITED = f"{BOTH_CARDS} prlimit --memlock={8 * MIB} setpriv --bounding-set=-ipc_lock"


class Call(NamedTuple):
    payload: float  # the least that two ranks must exchange, in units of the larger buffer
    registered: float = 0  # the most copies of a payload byte, of both sides together
    ordinary: float = 2


CALLS = {
    "all_gather": Call(1),
    "broadcast": Call(1),
    "all_to_all": Call(1),
    "gather": Call(0.5),
    "scatter": Call(0.5),
    "all_reduce": Call(2),
    "reduce": Call(1),
    "reduce_scatter": Call(1),
    "send_recv": Call(2),
    "persistent_all_gather": Call(1, ordinary=0),
    # The far side of these three is registered in any case.
    "put": Call(2, ordinary=1),
    "get": Call(2, ordinary=1),
    "pull": Call(1, ordinary=1),
    "reshard_rows": Call(1),
    "reshard_columns": Call(0.5, registered=1),  # the sender packs its columns
}
ONE_SIDED = ("put", "get", "pull")


class Order(NamedTuple):
    call: str
    memory: str
    size: int
    iterations: int = 1

    @property
    def payload(self) -> float:
        return CALLS.get(self.call, Call(2)).payload * self.size * self.iterations


Counts = Counter[str]
QUEUE_PAIRS = Order("queue_pairs", "-", 0)


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    lowest: float | None = None
    highest: float | None = None

    def is_met(self) -> bool:
        return (self.lowest is None or self.value >= self.lowest) and (
            self.highest is None or self.value <= self.highest
        )

    def cells(self) -> list[str]:
        bounds = [(">=", self.lowest), ("<=", self.highest)]
        aim = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        return [self.name, f"{self.value:.3f}", aim and f"{aim}: {verdict(self.is_met())}"]


@dataclass(frozen=True)
class FigureTable:
    title: str
    figures: Sequence[Figure]

    def markdown(self) -> str:
        rows = [figure.cells() for figure in self.figures]
        return markdown_table(self.title, ["", "measured", "target"], rows)

    def json(self) -> dict[str, object]:
        rows = [vars(figure) | {"met": figure.is_met()} for figure in self.figures]
        return {"title": self.title, "figures": rows}


def _command(build: Build, orders: Sequence[Order]) -> list[str]:
    words = (str(word) for order in orders for word in order)
    return [str(build.launcher), "-n", "2", str(build.races / "race_traffic"), *words]


def _parse(orders: Sequence[Order], output: str) -> dict[Order, Counts]:
    lines = [line for line in output.splitlines() if line.startswith(("seconds=", "queue_pairs="))]
    if len(lines) != len(orders):
        raise RaceError(f"race_traffic answered {len(lines)} of {len(orders)} orders:\n{output}")
    results = {order: Counts() for order in orders}
    for order, line in zip(orders, lines, strict=True):
        for name, value in (word.split("=") for word in line.split()):
            results[order][name] += round(float(value) * 1e9) if name == "seconds" else int(value)
    return results


def _total(counts: Counts, start: str, *endings: str) -> int:
    return sum(n for name, n in counts.items() if name.startswith(start) and name.endswith(endings))


def _moved(counts: Counts, group: str) -> int:
    return sum(counts[f"{group}.{kind}_bytes"] for kind in ("sent", "read", "written"))


def _copies(order: Order, counts: Counts, most: float) -> Figure:
    name = f"{order.call}, {order.memory}, {format_size(order.size)}"
    reports = REPORT_BYTES_PER_SECOND * counts["seconds"] / 1e9 / order.payload
    highest = round(most + 0.02 + reports, 2)
    return Figure(name, counts["copied_bytes"] / order.payload, highest=highest)


def _most_copies(order: Order, is_limited: bool) -> float:
    call = CALLS[order.call]
    if is_limited:  # nothing may be pinned, and packing comes on top
        return 2 + call.registered
    return call.ordinary if order.memory == "malloc" else call.registered


def _copy_tables(results: dict[Order, Counts], is_limited: bool) -> Iterator[FigureTable]:
    where = "under 8 MiB of memlock" if is_limited else "on two cards"
    calls = {order: counts for order, counts in results.items() if order.call in CALLS}
    calls = {order: counts for order, counts in calls.items() if order.size >= 64 * KIB}
    yield FigureTable(
        f"Copies by the processor of each payload byte, both ranks together, {where}",
        [
            _copies(order, counts, _most_copies(order, is_limited))
            for order, counts in calls.items()
        ],
    )
    if is_limited:  # memory that cannot be pinned is served by its owner's processor
        calls = {order: counts for order, counts in calls.items() if order.call not in ONE_SIDED}
    total: Counts = sum(calls.values(), Counts())
    moved = _moved(total, "verbs")
    by_rdma = total["verbs.read_bytes"] + total["verbs.written_bytes"]
    # A control message is one packet, and its acknowledgement another.
    packets = _total(total, "rxe", "sent_pkts") - 2 * _total(total, "rxe", "rdma_recvs")
    figures = [
        Figure("bytes moved a payload byte", moved / sum(o.payload for o in calls), 0.99, 1.1),
        Figure("share of them by RDMA", by_rdma / moved, 0.99),
        Figure(
            "Soft-RoCE's data packets a 4 KiB of them", packets * PACKET_BYTES / moved, 0.99, 1.25
        ),
    ]
    for order, counts in results.items():
        if order == QUEUE_PAIRS:
            name = "queue pairs a rank, after short calls"
            figures.append(Figure(name, counts["queue_pairs"] / 2, 1, 1))
        elif order.call == "all_reduce" and order.size == LARGE:
            figures += _all_reduce_figures(order, counts)
    yield FigureTable(f"Traffic of those calls, {where}", figures)


def _all_reduce_figures(order: Order, counts: Counts) -> Iterator[Figure]:
    name = f"16 MiB all_reduce, {order.memory}"
    receives = _total(counts, "rxe", "rdma_recvs") / (order.payload / MIB)
    yield Figure(f"{name}: Soft-RoCE's receives a MiB", receives, highest=16)
    for card in ("rxe0", "rxe1"):
        ours = _moved(counts, f"verbs.{card}:1") / _moved(counts, "verbs")
        theirs = counts[f"{card}.sent_pkts"] / _total(counts, "rxe", "sent_pkts")
        yield Figure(f"{name}: {card}'s share of our bytes", ours, 0.4)
        yield Figure(f"{name}: {card}'s share of Soft-RoCE's packets", theirs, 0.4)


def _orders(sizes: Sequence[int], memories: Sequence[str]) -> list[Order]:
    short = [Order(call, "malloc", 1024, 20) for call in ("all_reduce", "send_recv")]
    long = [Order(call, memory, size) for size in sizes for call in CALLS for memory in memories]
    large = [Order("all_reduce", memory, LARGE) for memory in ("mem_alloc", "malloc")]
    return list(dict.fromkeys([*short, QUEUE_PAIRS, *long, *large]))


def _read_command(flags: str) -> str:
    size = MIB
    return (
        f"perftest ib_read_bw {flags} -d rxe0 -x 1 -F -N --output=bandwidth -s {size} -t {DEPTH} "
        f"-n {2 * LARGE // size}"
    )


def run_in_guest(build: Build, sizes: Sequence[int], rounds: int) -> Iterator[Table]:
    """The tables of counts and, unless `rounds` is 0, of the rate."""
    counted = _orders(sizes, ("registered", "malloc"))
    limited = _orders(sizes[-1:], ("registered",))
    timed = Order("all_gather", "mem_alloc", LARGE, 2)

    def job(prefix: str, orders: Sequence[Order]) -> str:
        # With deltas, a repeated pull would move nothing.
        settings = "MESHCOMMS_TRANSPORT=verbs MESHCOMMS_DELTAS=off"
        return f"{settings} {prefix} {shlex.join(_command(build, orders))}"

    contestants = {
        OURS: job("", [timed]),
        "ib_read_bw": _read_command(""),
        "ib_read_bw -b": _read_command("-b"),
    }
    turns = [name for n in range(rounds) for name in list(contestants)[:: -1 if n % 2 else 1]]
    jobs = [job(BOTH_CARDS, counted), job(LIMITED, limited), *map(contestants.get, turns)]
    script = "".join(f"{command}; echo {JOB_END}\n" for command in jobs)
    outputs = output_of([GUEST, "bash", "-c", PRELUDE + script]).split(JOB_END)[:-1]

    yield from _copy_tables(_parse(counted, outputs[0]), is_limited=False)
    yield from _copy_tables(_parse(limited, outputs[1]), is_limited=True)
    row = Row("all_gather", LARGE, {name: [] for name in contestants})
    for name, output in zip(turns, outputs[2:], strict=True):
        if name == OURS:
            seconds = _parse([timed], output)[timed]["seconds"] / 1e9
            row.samples[name].append(seconds / timed.iterations)
        elif rate := float(output.split()[-1]) * MIB:
            row.samples[name].append(LARGE / rate)
    if rounds and not all(row.samples.values()):
        raise RaceError("ib_read_bw reported no rate in any turn: race more rounds")
    if rounds:
        for peer, way, target in (
            ("ib_read_bw", "one way", 0.85),
            ("ib_read_bw -b", "both ways", None),
        ):
            pair = replace(row, samples={name: row.samples[name] for name in (OURS, peer)})
            title = f"Moving 16 MiB through one Soft-RoCE card, against reads {way}"
            yield TimeTable(title, [pair], Target(minimum=target))


def run_over_tcp(build: Build) -> FigureTable:
    orders = [
        Order(call, "malloc", size, 50)
        for call in ("send_recv", "ping_pong")
        for size in (64 * KIB, 256 * KIB, MIB, 4 * MIB)
    ]
    env = os.environ | {"MESHCOMMS_TRANSPORT": "tcp", "MESHCOMMS_SOCKET_IFNAME": "lo"}
    results = _parse(orders, output_of(_command(build, orders), env))
    return FigureTable(
        "Copies in user space of each payload byte over TCP, on this machine's loopback",
        [_copies(order, counts, 0) for order, counts in results.items()],
    )


class RdmaRace:
    summary = "copies, receives and cards' shares of long calls on emulated cards, and over TCP"

    def run(self, track: Track) -> Iterator[Table]:
        yield run_over_tcp(track.build)
        if obstacle := find_obstacle():
            track.warn(f"the rdma race's guest is left out: {obstacle}")
            return
        sizes = track.choices.sizes or (MIB, 4 * MIB)
        if any(size % MIB or size > 64 * MIB for size in sizes):
            track.warn("the rdma race's guest is left out: it takes whole MiB, up to 64")
            return
        yield from run_in_guest(track.build, sizes, min(track.choices.rounds, MAX_ROUNDS))
