"""The job of the PyTorch races, whose ranks hold a process group of every backend."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from .build import OURS, SOURCE
from .commands import output_of
from .job import Contestant, Launch
from .track import Track

RANKS = 2
TURN_FACTOR = 5  # Gloo's calls take a millisecond, and vary as much
GLOO_CAVEAT = (
    "Gloo runs extra threads, which here share their rank's one core: "
    "that probably inflates its times for small messages, and so those ratios."
)
_VERSIONS = """
import importlib.metadata, json
print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))
"""


def backends(track: Track) -> dict[str, str]:
    """Their names in torch, by their names in the tables."""
    return {OURS: "meshcomms"} | ({"Gloo": "gloo"} if "gloo" in track.choices.peers else {})


def environment(track: Track, packages: list[str]) -> dict[str, str] | None:
    """For Python ranks. If that Python lacks a package, the user is told how to get it."""
    python, is_built = track.choices.python, bool(track.build.python())
    installed = json.loads(output_of([python, "-c", _VERSIONS]))
    missing = [name for name in packages if name not in installed]
    if not is_built and OURS not in installed:
        missing.append(str(SOURCE))
    if missing:
        pip = [python, "-m", "pip"] if "pip" in installed else ["pip", "--python", python]
        install = shlex.join([*pip, "install", *missing])
        track.warn(f"this race is left out: run `{install}`, or name another Python with --python")
        return None
    track.versions |= {name: installed[name] for name in packages}

    folders = [str(SOURCE / "perf"), *filter(None, [os.environ.get("PYTHONPATH")])]
    if is_built:
        folders.insert(0, str(track.build.folder / "python"))
    else:
        track.warn(f"racing the {OURS} that {python} has installed, which may not be this source")
    return {"PYTHONPATH": os.pathsep.join(folders), "GLOO_SOCKET_IFNAME": "lo"}


def contestant(
    track: Track, packages: list[str], preparation: str, launcher: Sequence[str] = ()
) -> Contestant | None:
    """`preparation` is a module that compiles what the ranks need, which they have no time for.

    `launcher` is a command that starts them in place of meshcomms-run.
    """
    if (env := environment(track, packages)) is None:
        return None
    python = track.choices.python
    output_of([python, "-m", preparation], os.environ | env)

    def launch(ranks: int, cores: tuple[int, ...]) -> Launch:
        command = launcher or track.ours.launch(ranks, cores).command
        return Launch([*command, python, "-m"], env)

    return Contestant("the PyTorch job", track.versions["torch"], Path("torch_rank"), launch)
