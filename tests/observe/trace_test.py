"""meshcomms-trace on files: the sample of format version 1, and what can go wrong with one."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SAMPLE = Path(__file__).with_name("version1")
VERDICT = (
    'Rank 1 of "tp" (node1, pid 4102) was late for barrier #2, where rank 0 waited 1.05 s: '
    "it was in no call, and its last one there was broadcast #1.\n"
    '  That held up all_reduce #2 on "dp", where rank 0 waited 1.00 s for rank 1, '
    'which is rank 0 of "tp".\n'
)


def trace(*arguments):
    done = subprocess.run([os.environ["TRACE"], *arguments], capture_output=True, timeout=120)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def sample(name, rank):
    (path,) = SAMPLE.glob(f"meshcomms-{name}-*-rank{rank}.json")
    return json.loads(path.read_text())


def barriers(rank, size, milliseconds):
    """A healthy rank whose barriers end 10 ms apart, and last that long."""
    dump = sample("tp", 1) | {"rank": rank, "size": size, "pid": rank, "peers": []}
    dump["calls"] = [
        {"function": "barrier", "collective": number, "status": "MC_OK"}
        | {"input_bytes": 0, "output_bytes": 0, "end_ns": number * 10**7}
        | {"start_ns": number * 10**7 - duration * 10**6}
        for number, duration in enumerate(milliseconds, 100)
    ]
    return dump


class Trace(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, *contents):
        paths = [self.folder / f"meshcomms-{i}.json" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        return paths

    def verdict(self, *dumps):
        code, out, err = trace(*self.write(*dumps))
        self.assertEqual((code, err), (0, ""))
        return out.splitlines()[0]

    def timeline(self, *paths):
        self.assertEqual(trace("-o", self.folder / "timeline.json", *paths)[0], 0)
        return json.loads((self.folder / "timeline.json").read_text())["traceEvents"]

    def test_a_device_call_that_every_rank_has_made_waits_for_the_streams(self):
        dumps = [barriers(rank, 2, [1]) for rank in range(2)]
        for rank, dump in enumerate(dumps):
            dump.pop("error", None)
            dump["time_ns"] = 3 * 10**9
            dump["peers"] = [
                {"rank": 1 - rank, "state": "present", "waited_ns": 0}
                | {"begun": 100, "completed": 100}
            ]
            dump["calls"][0] |= {"status": "MC_PENDING", "waiting_for": [1 - rank]}
            dump["calls"][0] |= {"memory": "device"}
        self.assertIn("for its stream in barrier #100, which every rank", self.verdict(*dumps))
        del dumps[1]["calls"][0]["memory"]
        self.assertIn("barrier in device memory", self.verdict(*dumps))

    def test_version_1_is_read(self):
        code, out, err = trace(SAMPLE)
        self.assertEqual((code, err), (0, ""))
        self.assertEqual(out[: len(VERDICT)], VERDICT)

    def test_a_rank_without_a_dump_is_known_from_its_peers(self):
        self.assertRegex(
            self.verdict(sample("dp", 0), sample("dp", 1), sample("tp", 0)),
            r'^Rank 1 of "tp" was missing at barrier #2, .*had begun 1 collective, and has no dump',
        )

    def test_global_ranks_are_given_where_they_differ(self):
        dumps = [sample("tp", rank) | {"global_ranks": [0, 9]} for rank in range(2)]
        self.assertRegex(
            self.verdict(*dumps), r'^Rank 1 of "tp" \(global rank 9, node1, pid 4102\)'
        )
        self.assertIn("rank 1 (global rank 9)", json.dumps(self.timeline(*self.write(*dumps))))
        for damaged in [9], [0, -1], "0 9":
            code, _, err = trace(*self.write(dumps[0] | {"global_ranks": damaged}))
            self.assertEqual(code, 1)
            self.assertIn('"global_ranks" must be', err)

    def test_a_difference_is_found_in_a_peers_journal(self):
        dump = sample("tp", 0)
        dump["peers"][0]["call"]["peer"] = 1
        self.assertEqual(
            self.verdict(dump),
            'Rank 1 of "tp" was different at broadcast #1: it called broadcast of 8 float32 with '
            "root 1, but rank 0 called broadcast of 8 float32 with root 0.",
        )

    def test_the_newest_dump_of_a_rank_counts(self):
        stuck = sample("tp", 0)
        later = stuck | {"time_ns": stuck["time_ns"] + 1, "calls": []}
        for dumps in (stuck, later), (later, stuck):
            self.assertRegex(self.verdict(*dumps), "^No rank was late")

    def test_a_call_that_has_just_begun_is_not_stuck(self):
        dump = sample("tp", 0)
        dump["time_ns"] = max(call["start_ns"] for call in dump["calls"]) + 1000
        self.assertRegex(self.verdict(dump), "^No rank was late")

    def test_only_steady_lateness_makes_a_straggler(self):
        def job(*ranks):
            return self.verdict(*(barriers(rank, 3, times) for rank, times in enumerate(ranks)))

        slow, quick = [5] * 12, [0] * 12
        self.assertRegex(job(slow, slow, quick), "^Rank 2 .* to 12 of the last 12 .* by 5.0 ms")
        hiccup = [900] + [0] * 11
        self.assertRegex(job(hiccup, hiccup, quick), "^No rank was late")
        self.assertRegex(job([0, 5, 5] * 6, [5, 0, 5] * 6, [5, 5, 0] * 6), "^No rank was late")

    def test_a_bad_file_is_named_and_does_not_cost_the_good_ones(self):
        good = sample("dp", 0)
        text = json.dumps(good).encode()
        call = good["calls"][0]
        for content, words in [
            (b"", "empty"),
            (text[: len(text) // 2], "cut short"),
            (text.decode().encode("utf-16"), "UTF-16"),
            (b"\x7fELF\x1b[2J and so on", "not valid JSON"),
            (b"[" * 100_000, "not valid JSON"),
            (b" " * (17 << 20), "16 MiB"),
            ({"traceEvents": []}, "not a meshcomms dump"),
            ([good], "not a meshcomms dump"),
            ({"format": "meshcomms-dump", "version": 2}, "version 2"),
            (good | {"rank": 2}, '"rank" must be a whole number from 0 to 1'),
            (good | {"size": 0}, '"size"'),
            (good | {"size": 2**40}, '"size"'),
            (good | {"size": 3, "time_ns": 1 + good["time_ns"], "rank": 2}, "has 3 ranks"),
            (good | {"name": 5}, '"name"'),
            (good | {"calls": [call] * 20_000}, '"calls"'),
            (good | {"calls": [call | {"function": "\x1b[2J"}]}, '"function"'),
            (good | {"calls": [call | {"op": "SUM"}]}, "lower case"),
            (good | {"calls": [call | {"end_ns": 1}]}, '"end_ns"'),
            (good | {"calls": [call | {"peer": -5}]}, '"peer"'),
            (good | {"peers": [7]}, '"rank"'),
            (good | {"error": good["error"] | {"culprits": [9]}}, '"culprits"'),
        ]:
            with self.subTest(words):
                (path,) = self.write(content)
                code, out, err = trace(path, SAMPLE)
                self.assertEqual((code, out[: len(VERDICT)]), (1, VERDICT))
                self.assertRegex(err, f"^meshcomms-trace: {path}: .*{words}.*\n$")
                self.assertNotIn("\x1b", err)

    def test_an_editors_changes_and_unknown_fields_do_no_harm(self):
        dump = sample("dp", 0)
        text = json.dumps(dump | {"later": [1], "peers": dump["peers"]}, indent=4, sort_keys=True)
        edited = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
        self.assertEqual(self.verdict(edited), self.verdict(dump))

    def test_bad_paths_and_flags_are_named(self):
        os.mkfifo(self.folder / "pipe")
        (dump,) = self.write(sample("dp", 0))
        (self.folder / "empty").mkdir()
        for arguments, expected, words in [
            ([self.folder / "no\x1bsuch"], 1, r"no\x1bsuch: No such file"),
            ([self.folder / "pipe"], 1, "not a regular file"),
            ([self.folder / "empty"], 1, "holds no meshcomms-*.json"),
            (["-o", self.folder, SAMPLE], 1, "cannot write"),
            (["-o", dump, SAMPLE], 2, "would replace the dump"),
            ([], 2, "usage"),
            (["--frob"], 2, "--frob"),
            ([SAMPLE, "-o"], 2, "needs a file name"),
        ]:
            with self.subTest(words):
                code, _, err = trace(*arguments)
                self.assertEqual(code, expected)
                self.assertIn(words, err)

    def test_the_timeline_holds_every_call_and_none_overlap_on_a_track(self):
        events = self.timeline(SAMPLE)
        slices = sorted((e["tid"], e["ts"], e["dur"], e["name"]) for e in events if e["ph"] == "X")
        calls = [c for path in SAMPLE.iterdir() for c in json.loads(path.read_text())["calls"]]
        self.assertEqual(len(slices), len(calls))
        for one, following in zip(slices, slices[1:], strict=False):
            self.assertTrue(one[0] != following[0] or one[1] + one[2] <= following[1])
        failed = sample("dp", 0)["calls"][-1]
        self.assertIn(
            ((failed["end_ns"] - failed["start_ns"]) / 1000, "all_reduce (MC_TIMEOUT)"),
            [one[2:] for one in slices],
        )
        self.assertEqual(sum(event["name"] == "process_name" for event in events), 3)

    def test_names_stay_text_in_the_timeline(self):
        name = '"}],</script>\\\n\x1b\u202e'
        events = self.timeline(*self.write(sample("dp", 0) | {"name": name, "host": name}))
        self.assertEqual(
            [event["args"]["name"] for event in events if event["ph"] == "M"],
            [
                r'"}],</script>\\x0a\x1b\u202e, pid 4100',
                r'"\"}],</script>\\\x0a\x1b\u202e" rank 0',
            ],
        )


if __name__ == "__main__":
    unittest.main()
