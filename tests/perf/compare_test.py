"""perf/compare, on a machine that seems to have no MPI. Nothing here depends on a speed."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

from races import collectives, turns
from races.commands import RaceError
from races.results import Row, Target, TimeTable
from races.shards import SyncTable
from races.torch_calls import ShimTable
from races.torch_models import largest_difference

COMPARE = Path(collectives.__file__).parents[1] / "compare"


def compare(arguments, **env):
    """Returns the finished process, and its JSON if it succeeded."""
    with tempfile.TemporaryDirectory() as empty:
        record = Path(empty, "races.json")
        command = [sys.executable, COMPARE, "--no-build", "--build", os.environ["PERF_TEST_BUILD"]]
        command += ["--rounds", "2", "--turn-ms", "1", "--json", record, *arguments.split()]
        env = os.environ | {"PATH": empty, "XDG_CACHE_HOME": empty} | env
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        return done, json.loads(record.read_text()) if done.returncode == 0 else None


class Command(unittest.TestCase):
    def race_on_shaped_links(self, arguments):
        """Returns the JSON, or skips the test if this machine cannot shape links."""
        done, record = compare(arguments, PATH=os.environ["PATH"])
        self.assertEqual(done.returncode, 0, done.stderr)
        if "are left out" in done.stderr:
            self.skipTest(done.stderr)
        return record

    def test_every_race_of_collectives_runs_and_missing_peers_are_explained(self):
        done, record = compare("malloc mem_alloc oversubscribed types others footprint -s 64,64K")
        self.assertEqual(done.returncode, 0, done.stderr)
        for peer in ("Open MPI", "Open MPI with UCC", "MPICH", "MVAPICH", "Intel MPI", "oneCCL"):
            self.assertIn(f"{peer} is not installed: run `perf/compare --install`", done.stderr)
        tables = {race: len(tables) for race, tables in record["races"].items()}
        expected = {"malloc": 2, "mem_alloc": 2, "oversubscribed": 4, "types": 4, "others": 2}
        self.assertEqual(tables, expected | {"footprint": 1})
        self.assertEqual(done.stdout.count("\n### "), sum(tables.values()))
        row = record["races"]["malloc"][1]["rows"][0]
        self.assertIsNone(row["ratio"])
        self.assertEqual((len(row["samples"]["meshcomms"]), len(row["rewrite_samples"])), (2, 2))

    def test_the_bare_loops_add_rightly_and_are_drawn(self):
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("the bare loops need two cores")
        can_draw = importlib.util.find_spec("matplotlib")
        with tempfile.TemporaryDirectory() as folder:
            plots = f"--plots {folder}" if can_draw else ""
            done, record = compare(f"bare -s 1000,300K -i rewritten {plots}")
            self.assertEqual(done.returncode, 0, done.stderr)
            counts = [len(table["rows"][0]["samples"]) for table in record["races"]["bare"]]
            self.assertEqual(counts, [3, 4])
            last = record["races"]["bare"][0]["rows"][-1]
            self.assertEqual(last["collective"], "all_to_all")
            self.assertEqual(list(last["samples"]), ["meshcomms", "bare, swap"])
            if not can_draw:
                self.assertIn(
                    "--plots needs matplotlib", compare(f"bare --plots {folder}")[0].stderr
                )
                return
            picture = Path(folder, "bare_2_ranks_mallocd_buffers_inputs_rewritten.svg").read_text()
            for words in ("bare, halves", "300 KiB", "all_reduce"):
                self.assertIn(f">{words}</text>", picture)

    def test_transport_races_run_without_ucx_perftest(self):
        done, record = compare("shm tcp scatter -s 8,64K -o read -d 2")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("UCX is not installed: run `perf/compare --install`", done.stderr)
        (table,) = record["races"]["tcp"]
        self.assertRegex(table["title"], "^tcp .* 2 in flight$")
        rows = [(row["collective"], row["size"], row["ratio"]) for row in table["rows"]]
        self.assertEqual(rows, [("read", 8, None), ("read", 65536, None)])
        targets = [table["minimum"]["target"] for table in record["races"]["scatter"]]
        self.assertEqual(targets, [0.7, 0.7])

    def test_pages_of_a_kv_cache_are_raced_against_one_transfer(self):
        has_package = Path(os.environ["PERF_TEST_BUILD"], "python/meshcomms").exists()
        done, record = compare("kv_cache -s 256K")
        self.assertEqual(done.returncode, 0, done.stderr)
        if not (has_package and importlib.util.find_spec("numpy")):
            self.assertIn("needs numpy and meshcomms", done.stderr)
            return
        self.assertIn("NIXL is left out", done.stderr)
        calls = ["write", "write, async_op", "read", "read, async_op"]
        rows = [[row["collective"] for row in each["rows"]] for each in record["races"]["kv_cache"]]
        self.assertEqual(rows, [calls] * 3)

    def test_filters_choose_the_rows(self):
        done, record = compare("malloc -c all_to_all,reduce -s 1K -i rewritten -n 3 -p none")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("not installed", done.stderr)
        (table,) = record["races"]["malloc"]
        self.assertRegex(table["title"], "^3 ranks .* inputs rewritten$")
        rows = [(row["collective"], row["size"]) for row in table["rows"]]
        self.assertEqual(rows, [("all_to_all", 1024), ("reduce", 1024)])

    def test_the_race_over_tcp_has_its_own_peer(self):
        done, record = compare("over_tcp -s 64,1M -i unchanged")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertRegex(done.stderr, "^Open MPI over TCP is not installed")
        (table,) = record["races"]["over_tcp"]
        self.assertEqual({row["collective"] for row in table["rows"]}, set(collectives.MAIN))

    def test_three_shaped_hosts_stay_within_the_limit_of_their_links(self):
        arguments = "shaped -p none -c all_gather -s 64,12M --layouts 1+2+1 --delays 0 --rounds 1"
        record = self.race_on_shaped_links(arguments)
        long, short = record["races"]["shaped"]
        self.assertLess(long["rows"][0]["shares"]["meshcomms"], 1.02)
        self.assertEqual([row["size"] for row in short["rows"]], [64])

    def test_reshard_and_weight_sync_stay_within_the_limit_of_their_links(self):
        arguments = "shaped_shards --layouts 1+1,1+1+1 --rounds 1"
        record = self.race_on_shaped_links(arguments)
        shares = [row["shares"]["meshcomms"] for row in record["races"]["shaped_shards"][0]["rows"]]
        self.assertEqual([0 < share < 1.02 for share in shares], [True, True], shares)

    def test_deltas_of_two_percent_save_the_bytes_that_they_should(self):
        record = self.race_on_shaped_links("deltas --layouts 1+1 --rounds 1")
        figures = {each["name"]: each for each in record["races"]["deltas"][0]["figures"]}
        self.assertTrue(20 < figures["times fewer bytes"]["value"] < 34, figures)

    def test_startup_is_measured_on_both_paths(self):
        done, record = compare("startup -n 5")
        self.assertEqual(done.returncode, 0, done.stderr)
        (table,) = record["races"]["startup"]
        rows = {row["name"]: row["values"] for row in table["rows"]}
        for name in ("launch_seconds", "create_seconds", "mean_descriptors", "resident_bytes"):
            self.assertEqual(list(rows[name]), ["one host", "forced onto tcp"])
            self.assertGreater(min(rows[name].values()), 0, name)

    def test_a_reshard_receives_what_it_lacks_in_little_scratch_memory(self):
        done, record = compare("reshard_costs")
        self.assertEqual(done.returncode, 0, done.stderr)
        rows = {row["name"]: row for row in record["races"]["reshard_costs"][0]["rows"]}
        self.assertEqual(rows["received_bytes"]["value"], 4096 * (4095 + 8191) * 4)
        self.assertTrue(rows["wasted_bytes"]["met"] and rows["scratch_bytes"]["met"], rows)
        self.assertGreater(rows["plan_columns_seconds"]["value"], 0)

    def test_without_torch_its_races_say_how_to_get_it(self):
        with tempfile.TemporaryDirectory() as bare:
            venv.create(bare, symlinks=True)
            done, record = compare(f"torch_all_reduce torch_models --python {bare}/bin/python")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(f"`pip --python {bare}/bin/python install torch transformers", done.stderr)
        self.assertEqual(record["races"], {"torch_all_reduce": [], "torch_models": []})

    def test_wrong_values_end_the_race(self):
        fault = {"LD_PRELOAD": os.environ["PERF_TEST_FAULTS"], "PERF_TEST_FAULT": "corrupt"}
        for collective in (*collectives.MAIN, "broadcast", "reduce", "sendrecv"):
            done, _ = compare(f"malloc -c {collective} -s 1K -p none", **fault)
            self.assertEqual(done.returncode, 1)
            self.assertIn(f'meshcomms gave wrong values in "{collective} ', done.stderr)

    def test_a_failing_rank_is_reported_with_its_message(self):
        fault = {"LD_PRELOAD": os.environ["PERF_TEST_FAULTS"], "PERF_TEST_FAULT": "abort"}
        done, _ = compare("malloc -s 1K -p none", **fault)
        self.assertEqual(done.returncode, 1)
        self.assertIn('"planted" fault', done.stderr)

    def test_bad_arguments_are_named(self):
        for arguments, message in {
            "sprint": '"sprint" is not one of malloc',
            "--sizes 4X": '"4X" is not a size',
            "--sizes 8": '"8" is not from 64',
            "--peers lam": '"lam" is not one of openmpi',
            "--workloads zero": '"zero" is not one of ddp',
            "torch_models --python /absent": "cannot run /absent",
            "--rounds 0": "--rounds",
            "--cores 0,0": "--cores needs different cores",
            "--build /dev/null": "race_rank is missing",
            "--install": "needs micromamba, mamba or conda",
        }.items():
            done, _ = compare(arguments)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(message, done.stderr)
            self.assertNotIn("Traceback", done.stderr)


class Arithmetic(unittest.TestCase):
    def test_ratio_is_the_best_peers_median_over_ours(self):
        rows = [
            Row("all_reduce", 64, {"us": [1, 1, 50], "a": [8, 8, 1], "b": [9, 9, 9]}),
            Row("all_reduce", 128, {"us": [4, 4, 4], "a": [7, 7, 7], "b": [2, 2, 2]}),
        ]
        table = TimeTable("title", rows, Target(geometric_mean=1.5, minimum=0.9))
        self.assertEqual([row["ratio"] for row in table.json()["rows"]], [8, 0.5])
        self.assertIn(
            "Geometric mean 2.00 (target 1.5: met). Minimum 0.50 (target 0.9: **missed**).",
            table.markdown(),
        )

    def test_everyone_is_relieved_of_the_same_fastest_rewrite(self):
        self.assertEqual(Row("reduce", 64, {"us": [3], "a": [7]}, [2, 1, 2]).seconds(), [2, 6])

    def test_a_rewrite_slower_than_a_whole_loop_is_not_subtracted(self):
        self.assertEqual(Row("reduce", 64, {"us": [3], "a": [7]}, [4]).seconds(), [3, 7])

    def test_each_row_may_have_its_own_target(self):
        rows = [Row("all_reduce", 64, {"us": [1], "a": [50]}, target=aim) for aim in (100, 5, None)]
        text = TimeTable("title", rows, Target(), "But beware.").markdown()
        targets = [line.split("|")[-2].strip() for line in text.splitlines()[4:7]]
        self.assertEqual(targets, ["100: **missed**", "5: met", ""])
        self.assertTrue(text.endswith("But beware."))

    def test_the_shim_is_what_dispatch_and_the_c_call_leave(self):
        loops = {"meshcomms": 100, "idle": 30, "none": 10, "c_rewritten": 5, "c_rewrite_only": 1}
        table = ShimTable({name: [seconds] for name, seconds in loops.items()}).json()
        self.assertEqual(table["seconds"], {"whole": 90, "dispatch": 20, "c_call": 4, "shim": 66})
        self.assertFalse(table["met"])

    def test_weight_sync_counts_the_publish_against_gloo_alone(self):
        seconds = {"publish_and_pull": 4, "pull": 2, "pull_alone": 1, "gloo": 16, "transport": 0.7}
        text = SyncTable(10**9, {way: [each] for way, each in seconds.items()}).markdown()
        self.assertRegex(text, r"publish, then both .* 4\.00 \(5: \*\*missed")
        self.assertRegex(text, r"one server pulls.* 0\.70 \(0\.6: met")

    def test_a_loss_or_a_token_unlike_gloos_ends_the_race(self):
        self.assertAlmostEqual(largest_difference([[0, 4.000004]], [[0, 4]]), 1e-6)
        for ours, gloos in ((4.001, 4), (50_255, 50_256), (float("nan"), 4)):
            with self.assertRaisesRegex(RaceError, f"step 1 gave {ours} with meshcomms"):
                largest_difference([[1, 2], [3, ours]], [[1, 2], [3, gloos]])

    def test_turns_rotate_and_last_equally_long(self):
        log = []

        def runner(name, seconds):
            def time(iterations):
                log.append((name, iterations))
                return seconds

            return turns.Runner(time)

        turns.run_rounds([[runner("a", 1), runner("b", 2), runner("c", 500)]], 3, 100)
        a, b, c = ("a", 100), ("b", 50), ("c", turns.MIN_ITERATIONS)
        self.assertEqual(log[-9:], [a, b, c, b, c, a, c, a, b])


if __name__ == "__main__":
    unittest.main()
