"""The manual says what the code does. `pages_test.py --write` brings settings.md up to date."""

import json
import re
import subprocess
import sys
import unittest

from manual import BUILD, CHAPTERS, FENCE, PAGES, SOURCE, samples

PRODUCT = ("transport", "comms", "ncclx", "bindings")
SETTINGS = SOURCE / "docs/settings.md"
TABLE = re.compile(r"(?<=^\| --- \| --- \| --- \|\n)(?:\| `MESHCOMMS_.*\n)*", re.MULTILINE)


def settings_rows():
    info = subprocess.check_output([BUILD / "bin/meshcomms-info"], text=True)
    rows = re.findall(r"^  (MESHCOMMS_\w+)=.* \(default: (.*)\)\n +(.*)$", info, re.MULTILINE)
    return "".join(
        f"| `{name}` | {default if default == 'none' else f'`{default}`'} | {meaning} |\n"
        for name, default, meaning in rows
    )


def product_text():
    """With neighbouring string literals joined."""
    files = [file for folder in PRODUCT for file in (SOURCE / folder).rglob("*")]
    sources = (".c", ".h", ".cpp", ".hpp", ".py", ".map")
    text = "".join(file.read_text() for file in files if file.suffix in sources)
    return re.sub(r'"\s*\n\s*f?"', "", text).replace('\\"', '"')


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class Pages(unittest.TestCase):
    def test_the_page_of_settings_is_the_librarys_table(self):
        rows = settings_rows()
        self.assertIn("MESHCOMMS_TIMEOUT", rows)
        self.assertEqual(TABLE.search(SETTINGS.read_text())[0], rows, "run this with --write")

    def test_every_setting_that_a_page_names_exists(self):
        below = [f"{folder}/**/CMakeLists.txt" for folder in (*PRODUCT, "tests")]
        cmake = "".join(
            file.read_text()
            for pattern in ("CMakeLists.txt", "transport/cmake/*", *below)
            for file in SOURCE.glob(pattern)
        )
        known = set(re.findall(r"MESHCOMMS_\w+", settings_rows() + cmake))
        for page in PAGES:
            named = set(re.findall(r"MESHCOMMS_\w*[A-Z]\b", page.read_text()))
            self.assertEqual(named - known, set(), page.name)

    def test_every_function_that_a_page_names_exists(self):
        known = set(re.findall(r"\w+", product_text()))
        for page in PAGES:
            named = set(re.findall(r"`((?:mc_|rt_|MC_(?!TEST)|RT_)\w*[^\W_])\b", page.read_text()))
            self.assertEqual(named - known, set(), page.name)

    def test_troubleshooting_quotes_real_messages(self):
        page, product = (SOURCE / "docs/troubleshooting.md").read_text(), product_text()
        cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
        quotes = [quote for cell in cells for quote in re.findall(r"`(.*?)`", cell)]
        self.assertGreater(len(quotes), 30)
        pieces = [piece.strip() for quote in quotes for piece in quote.split("...")]
        self.assertEqual([piece for piece in pieces if piece not in product], [])

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for link in re.findall(r"\]\((?!https?:)(.*?)\)", FENCE.sub("", page.read_text())):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                with self.subTest(page=page.name, link=link):
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))

    def test_the_readme_lists_every_page(self):
        readme = (SOURCE / "README.md").read_text()
        self.assertEqual([page.name for page in CHAPTERS if f"/{page.name})" not in readme], [])

    def test_the_version_is_the_changelogs_first_heading(self):
        version = re.search(r"^## (\S+)", (SOURCE / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
        built = subprocess.check_output([BUILD / "bin/meshcomms-info", "--version"], text=True)
        self.assertEqual(built.split()[-1], version)

        project = (SOURCE / "pyproject.toml").read_text()
        source, pattern = re.search(r"input = \"(.*)\"\nregex = '(.*)'", project).groups()
        self.assertEqual(re.search(pattern, (SOURCE / source).read_text())["value"], version)

        release = tuple(map(int, version.split(".")))
        for script in ("transport/src/symbols.map", "ncclx/symbols.map", "comms/symbols.map"):
            nodes = re.findall(r"_(\d+)\.(\d+) \{", (SOURCE / script).read_text())
            self.assertLessEqual(max(tuple(map(int, node)) for node in nodes), release, script)

    def test_the_guide_for_contributors_names_real_files_floors_and_presets(self):
        page = (SOURCE / "CONTRIBUTING.md").read_text()
        paths = re.findall(r"`(?!build/)([\w.]+/[\w./-]*)", FENCE.sub("", page))
        self.assertGreater(len(paths), 20)
        self.assertEqual([path for path in paths if not (SOURCE / path).exists()], [])
        for source, floors in re.findall(r"^\| `(\w+/src)` \| (.*)", page, re.MULTILINE):
            folders = {path.name for path in (SOURCE / source).iterdir() if path.is_dir()}
            self.assertEqual(set(re.findall(r"`(\w+)`", floors)), folders)
        for preset in json.loads((SOURCE / "CMakePresets.json").read_text())["testPresets"]:
            self.assertIn(f"`{preset['name']}`", page)

    def test_samples_are_in_a_language_that_is_run(self):
        known = ("", "json", "c", "python", "sh")
        self.assertEqual([each.place for each in samples() if each.language not in known], [])


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        SETTINGS.write_text(TABLE.sub(lambda _: settings_rows(), SETTINGS.read_text(), count=1))
    else:
        unittest.main()
