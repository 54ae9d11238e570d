"""perf/compare's command line, and the list of races."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from . import collectives, deltas, links, machine, mpi, shaped, shards, torch_models, transport
from .build import SOURCE, Build
from .checkpoint import CheckpointRace
from .commands import RaceError, say
from .footprint import FOOTPRINT
from .jax_calls import JaxPsumRace
from .kv_cache import KvCacheRace
from .peers import PEERS
from .rdma import RdmaRace
from .results import Table
from .shaped_models import ShapedModelRace
from .sizes import GIB, parse_size
from .startup import StartupRace
from .torch_calls import TorchAllReduceRace
from .track import Choices, Track
from .verbs import VerbsRace

T = TypeVar("T")


class Race(Protocol):
    @property
    def summary(self) -> str: ...

    def run(self, track: Track) -> Iterator[Table]: ...


TORCH_RACES: dict[str, Race] = {
    "reshard": shards.ReshardRace(),
    "weight_sync": shards.WeightSyncRace(),
    "adamw": deltas.AdamWRace(),
    "checkpoint": CheckpointRace(),
    "torch_all_reduce": TorchAllReduceRace(),
    "torch_models": torch_models.ModelRace(),
    "shaped_models": ShapedModelRace(),
    "jax_psum": JaxPsumRace(),
}
RACES: dict[str, Race] = {
    "malloc": collectives.MALLOC,
    "mem_alloc": collectives.MEM_ALLOC,
    "oversubscribed": collectives.OVERSUBSCRIBED,
    "many_ranks": collectives.MANY_RANKS,
    "over_tcp": collectives.OVER_TCP,
    "shaped": shaped.ShapedRace(),
    "startup": StartupRace(),
    "types": collectives.TYPES,
    "others": collectives.OTHER_CALLS,
    "three_ranks": collectives.THREE_RANKS,
    "bare": collectives.BARE,
    "footprint": FOOTPRINT,
    **transport.RACES,
    "verbs": VerbsRace(),
    "rdma": RdmaRace(),
    "reshard_costs": shards.COSTS,
    "shaped_shards": links.LinksRace(),
    "kv_cache": KvCacheRace(),
    "deltas": deltas.DeltaRace(),
    **TORCH_RACES,
}
PEER_KEYS = (*PEERS, "ucx", "nixl", "gloo")
SMALLEST_COLLECTIVE = 64  # bytes: an element for each of 16 ranks


def _list_of(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [parse(word) for word in text.split(",")]


def _one_of(names: Iterable[str]) -> Callable[[str], str]:
    known = list(names)

    def parse(word: str) -> str:
        if word not in known:
            raise argparse.ArgumentTypeError(f'"{word}" is not one of {", ".join(known)}')
        return word

    return parse


def _number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(word: str) -> int:
        if not word.isdecimal() or not lowest <= int(word) <= highest:
            raise argparse.ArgumentTypeError(f'"{word}" is not from {lowest} to {highest}')
        return int(word)

    return parse


def _size(word: str) -> int:
    try:
        size = parse_size(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    if not 1 <= size <= GIB:  # MPI's counts are ints
        raise argparse.ArgumentTypeError(f'"{word}" is not from 1 to 1G')
    return size


def _layout(word: str) -> tuple[int, ...]:
    layout = tuple(map(_number(1, 15), word.split("+")))
    if len(layout) < 2 or sum(layout) > 16:
        raise argparse.ArgumentTypeError(f'"{word}" is not 2 or more hosts with up to 16 ranks')
    return layout


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="perf/compare",
        description="Races meshcomms, turn about, against each peer that is installed.\n"
        "Prints Markdown. Lists are separated by commas.",
        epilog="races:\n" + "\n".join(f"  {name:18}{race.summary}" for name, race in RACES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    calls = collectives.MAIN + collectives.OTHERS
    add("races", nargs="*", type=_one_of(RACES), metavar="RACE", help="default: all")
    add("-c", "--collectives", type=_list_of(_one_of(calls)), help=", ".join(calls))
    add("-s", "--sizes", type=_list_of(_size), help="of the larger buffer, such as 64,16K,4M")
    add("-n", "--ranks", type=_list_of(_number(2, 256)), help="in place of each race's own")
    add(
        "-i",
        "--inputs",
        type=_list_of(_one_of(collectives.INPUTS)),
        default=collectives.INPUTS,
        help="unchanged, rewritten (default: both)",
    )
    add(
        "-p",
        "--peers",
        type=_list_of(_one_of([*PEER_KEYS, "none"])),
        default=PEER_KEYS,
        help=f"{', '.join(PEER_KEYS)} (default: all), or none",
    )
    add("-o", "--operations", type=_list_of(_one_of(transport.OPERATIONS)), help="write, read")
    add("-d", "--depth", type=_number(1, 4096), help="transfers in flight")
    add("--providers", type=_list_of(_one_of(transport.PROVIDERS)), help="of scatter and kv_cache")
    add("--layouts", type=_list_of(_layout), help="of the shaped race, such as 1+1+1,2+2")
    add("--delays", type=_list_of(_number(0, 100)), help="of the shaped race, in ms")
    workloads = torch_models.WORKLOADS
    add("-w", "--workloads", type=_list_of(_one_of(workloads)), help=", ".join(workloads))
    add("--model", default=torch_models.MODEL, help="a GPT-2's name or folder (%(default)s)")
    add("--python", metavar="PROGRAM", help="with torch; default: the build's, or this one")
    add("-r", "--rounds", type=_number(1, 10_000), default=11, help="default: %(default)s")
    add("--turn-ms", type=_number(1, 10_000), default=4, help="default: %(default)s")
    add("--cores", type=_list_of(_number(0, 1023)), help="default: the first two")
    add("--json", type=Path, metavar="FILE", help="also write every sample there")
    add("--plots", type=Path, metavar="FOLDER", help="also draw the tables there (matplotlib)")
    add("-B", "--build", type=Path, default=SOURCE / "build", metavar="FOLDER", help="CMake's")
    add("--no-build", action="store_true", help="use that folder as it is")
    add("--peers-home", type=Path, default=mpi.default_home(), metavar="FOLDER", help="%(default)s")
    add("--install", action="store_true", help="fetch the peers, and stop")
    return parser


def _plotter(folder: Path | None) -> Callable[[str, Table], None]:
    if not folder:
        return lambda race, table: None
    try:
        from . import plots
    except ImportError as error:
        raise RaceError(f"--plots needs matplotlib in {sys.executable} ({error})") from error
    folder.mkdir(parents=True, exist_ok=True)
    return lambda race, table: plots.save(race, table, folder)


def _compare(arguments: argparse.Namespace) -> None:
    cores = tuple(arguments.cores or machine.default_cores())
    machine.check_cores(cores)
    if arguments.json:
        arguments.json.touch()  # fail now, not after minutes of racing
    plot = _plotter(arguments.plots)
    has_collectives = not {*transport.RACES, "verbs"} >= set(arguments.races or RACES)
    if has_collectives and arguments.sizes and min(arguments.sizes) < SMALLEST_COLLECTIVE:
        raise RaceError(f'"{min(arguments.sizes)}" is not from 64 to 1G, as collectives need')
    build = Build(arguments.build)
    if not arguments.no_build:
        has_python = bool({*TORCH_RACES, "kv_cache"} & set(arguments.races or RACES))
        build.update(has_collectives, has_python)
    choices = Choices(
        collectives=arguments.collectives,
        sizes=arguments.sizes,
        ranks=arguments.ranks,
        inputs=arguments.inputs,
        peers=arguments.peers,
        rounds=arguments.rounds,
        turn_seconds=arguments.turn_ms / 1000,
        cores=cores,
        operations=arguments.operations,
        depth=arguments.depth,
        providers=arguments.providers,
        layouts=arguments.layouts,
        delays=arguments.delays,
        workloads=arguments.workloads,
        model=arguments.model,
        python=arguments.python or build.python() or sys.executable,
    )
    track = Track(choices, build, arguments.peers_home.absolute())

    results: dict[str, list[dict[str, object]]] = {}
    for name in arguments.races or RACES:
        print(f"## {name}: {RACES[name].summary}\n", flush=True)
        results[name] = []
        for table in RACES[name].run(track):
            print(f"{table.markdown()}\n", flush=True)
            results[name].append(table.json())
            plot(name, table)

    versions = track.versions
    print(f"{machine.describe()}, cores {list(cores)}. Medians of {choices.rounds} rounds.")
    print("; ".join(f"{name} {version}" for name, version in versions.items()) + ".")
    if arguments.json:
        record = {
            "machine": machine.describe(),
            "cores": cores,
            "rounds": choices.rounds,
            "turn_seconds": choices.turn_seconds,
            "versions": versions,
            "warnings": track.warnings,
            "races": results,
        }
        arguments.json.write_text(json.dumps(record, indent=1) + "\n")


def main() -> int:
    arguments = _parser().parse_args()
    try:
        if arguments.install:
            flavours = {key: peer.flavour for key, peer in PEERS.items()} | {"ucx": mpi.OPEN_MPI}
            for key in flavours.keys() & arguments.peers:
                mpi.install(flavours[key], arguments.peers_home.absolute())
            for key in PEERS.keys() & arguments.peers:
                if library := PEERS[key].library:
                    library.install(arguments.peers_home.absolute())
        else:
            _compare(arguments)
    except (RaceError, OSError) as error:
        say(f"perf/compare: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
