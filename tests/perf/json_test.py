"""The JSON of the *_perf binaries, read by a parser that is not ours."""

import json
import os
import statistics
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["PERF_TEST_BUILD"])


def run(name, flags, file_name="results.json", **env):
    """Returns the exit code, the table's rows and the JSON's text."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, file_name)
        command = [BUILD / "bin" / f"{name}_perf", *flags.split(), "-J", path]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, timeout=60)
        rows = [line.split() for line in done.stdout.decode().splitlines() if line[0] != "#"]
        return done.returncode, rows, path.read_text(encoding="utf-8")


def fault(name):
    return {"LD_PRELOAD": os.environ["PERF_TEST_FAULTS"], "PERF_TEST_FAULT": name}


class Json(unittest.TestCase):
    def test_results_are_the_rows_of_the_table(self):
        code, rows, text = run("reduce", "-g 2 -b 1K -e 4K -f 2 -o max -d half -r 1 -n 3")
        record = json.loads(text)
        self.assertEqual((code, len(rows)), (0, 3))
        self.assertEqual(record["config"]["iterations"], 3)
        self.assertEqual(record["out_of_bounds"], {"count": 0, "okay": True})
        bandwidths = []
        for result, row in zip(record["results"], rows, strict=True):
            labels = [str(result[key]) for key in ("size", "count", "type", "redop", "root")]
            self.assertEqual(labels, row[:5])
            for placement, cells in (("out_of_place", row[5:9]), ("in_place", row[9:])):
                for key, cell in zip(("time", "alg_bw", "bus_bw", "nwrong"), cells, strict=True):
                    rounding = 0.006 if "." in cell else 0.5
                    self.assertAlmostEqual(result[placement][key], float(cell), delta=rounding)
                bandwidths.append(result[placement]["bus_bw"])
        self.assertAlmostEqual(record["average_bus_bandwidth"]["bandwidth"], sum(bandwidths) / 6, 5)

    def test_iterations_are_summarized_without_the_skipped_ones(self):
        code, (row,), text = run("all_reduce", "-g 2 -b 1K -e 1K -n 120 -m 2 -I 1 -K 20 -z 3 -C 1")
        (result,) = json.loads(text)["results"]
        self.assertEqual((code, len(row)), (0, 21))
        for placement, cells in (("out_of_place", row[9:13]), ("in_place", row[17:])):
            self.assertNotIn("time", result[placement])
            report = result[f"{placement}_per_iter"]
            times = sorted(report["times_us"][20:])
            mean, deviation = statistics.fmean(times), statistics.pstdev(times)
            wanted = {"min_us": times[0], "max_us": times[99], "p99_us": times[98]}
            wanted |= {"cv_pct": 100 * deviation / mean, "avg_us": mean, "stdev_us": deviation}
            wanted |= {"p50_us": times[50], "p95_us": times[94], "skipped_iterations": 20}
            for key, value in wanted.items():
                self.assertAlmostEqual(report[key], value, delta=1e-4 * max(value, 1), msg=key)
            for cell, value in zip(cells, wanted.values(), strict=False):
                self.assertAlmostEqual(float(cell), value, delta=0.51)
            self.assertGreater(min(times[0], result[placement]["cpu_time"]), 0)

    def test_each_rank_is_listed(self):
        devices = json.loads(run("all_reduce", "-g 2 -b 8 -e 8")[2])["config"]["devices"]
        self.assertEqual([each["rank"] for each in devices], [0, 1])
        self.assertEqual(devices[1]["hostname"], os.uname().nodename.partition(".")[0])

    def test_unchecked_values_are_null(self):
        result = json.loads(run("sendrecv", "-b 8 -e 8")[2])["results"][0]
        self.assertEqual(result["out_of_place"]["nwrong"], 0)
        self.assertIsNone(result["in_place"]["nwrong"])

    def test_environment_is_left_out(self):
        text = run("all_reduce", "-b 8 -e 8", API_TOKEN="not-for-the-record")[2]
        self.assertIn("results", json.loads(text))
        self.assertNotIn("not-for-the-record", text)

    def test_strings_are_escaped(self):
        text = run("all_reduce", "-b 8 -e 8", file_name='"\\\n\x01é' + os.fsdecode(b"\xff"))[2]
        self.assertEqual(Path(json.loads(text)["args"][-1]).name, '"\\\n\x01é\ufffd')

    def test_wrong_values_are_recorded(self):
        code, _, text = run("all_reduce", "-g 2 -b 8 -e 8", **fault("corrupt"))
        self.assertEqual(code, 7)
        self.assertEqual(json.loads(text)["out_of_bounds"], {"count": 2, "okay": False})

    def test_failed_run_leaves_valid_json_with_the_error(self):
        code, _, text = run("all_reduce", "-g 2 -b 8 -e 8", **fault("abort"))
        record = json.loads(text)
        self.assertEqual(code, 3)
        self.assertIn('"planted" fault', record["error"])
        self.assertFalse(record["out_of_bounds"]["okay"])


if __name__ == "__main__":
    unittest.main()
