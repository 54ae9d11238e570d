"""Installs the package as users do, into environments that hold nothing else."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import meshcomms
import pytest

SOURCE = Path(__file__).parents[3]
PACKAGE = SOURCE / "bindings/python/meshcomms"
only_in_full = pytest.mark.skipif(
    os.environ.get("MC_TEST_FULL") != "1", reason="another whole build; MC_TEST_FULL=1 runs it"
)


class Environment:
    """A virtual environment, whose commands run outside the checkout and its build."""

    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def run(self, *command):
        variables = {**os.environ, "PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        variables.pop("PYTHONPATH", None)
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def check_that_ranks_can_work(self):
        program = (
            "import array, meshcomms; comm = meshcomms.new_comm();"
            "comm.all_reduce(data := array.array('i', [comm.get_rank() + 1]));"
            "comm.get_rank() or print(data[0], meshcomms.__file__)"
        )
        launcher = self.folder / "bin/meshcomms-run"
        total, file = self.run(launcher, "-n", "2", "python", "-c", program).split()
        assert total == "3" and Path(file).is_relative_to(self.folder)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"))
    # Optimising, nvcc and AVX would take most of the time. The other ways to install have them.
    quick = [f"CMAKE_{language}_FLAGS_RELEASE=-DNDEBUG" for language in ("C", "CXX")]
    quick += ["MESHCOMMS_BUILD_KERNELS=OFF", "MESHCOMMS_BUILD_AVX=OFF"]
    # Debian 12's pip lacks the short form, -C.
    settings = [f"--config-settings=cmake.define.{each}" for each in quick]
    environment.run("pip", "wheel", *settings, SOURCE)
    (environment.wheel,) = environment.folder.glob("*.whl")
    environment.run("pip", "install", "--no-index", environment.wheel)
    return environment


def test_the_wheel_works_with_nothing_else_installed(installed):
    installed.check_that_ranks_can_work()
    assert installed.wheel.name.startswith(f"meshcomms-{meshcomms.__version__}-")


def test_the_wheel_holds_every_source_and_each_library_once(installed):
    sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(installed.wheel).filelist}
    sources = {
        str(file.relative_to(PACKAGE.parent))
        for file in PACKAGE.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {"meshcomms/py.typed", "meshcomms/torch/csrc/module.cpp"} <= sources <= sizes.keys()
    libraries = {name for name, size in sizes.items() if "/lib/" in name and size > 100}
    assert libraries == {"meshcomms/lib/libmeshcomms-jax.so"} | {
        f"meshcomms/lib/lib{name}.so.0" for name in ("meshcomms", "ncclx", "rdma-transport")
    }
    assert "meshcomms/include/meshcomms/ncclx.h" in sizes


def test_the_wheels_tools_are_on_the_path(installed):
    assert meshcomms.__version__ in installed.run(installed.folder / "bin/meshcomms-info")
    in_build = Path(meshcomms.get_library_dir()).resolve().parent / "bin/meshcomms-trace"
    if in_build.exists():
        assert "usage" in installed.run(installed.folder / "bin/meshcomms-trace", "--help")


def test_the_wheel_offers_its_backend_to_torch(installed):
    program = (
        "from importlib.metadata import entry_points;"
        "print(entry_points(group='torch.distributed.backends')['meshcomms'].value)"
    )
    assert installed.run("python", "-c", program) == "meshcomms.torch:register\n"


def test_the_wheel_has_the_hook_that_every_import_of_torch_runs_and_it_loads_nothing(installed):
    program = (
        "import sys; from importlib.metadata import entry_points;"
        "entry_points(group='torch.backends')['meshcomms'].load()();"
        "print('meshcomms' in sys.modules)"
    )
    assert installed.run("python", "-c", program) == "False\n"


def test_c_code_links_to_the_wheels_libraries_and_shares_them_with_python(installed):
    ask = "import meshcomms; print(meshcomms.get_include(), meshcomms.get_library_dir())"
    include, lib = installed.run("python", "-c", ask).split()
    (installed.folder / "user.c").write_text(
        "#include <meshcomms/trace.h>\n#include <meshcomms/transport.h>\n"
        "int works(void) { return mc_version() == rt_version(); }\n"
    )
    flags = f"-I{include} -L{lib} -Wl,-rpath,{lib} -lmeshcomms -lrdma-transport".split()
    installed.run("cc", "-shared", "-fPIC", "user.c", "-o", "user.so", *flags)
    program = (
        "import ctypes, meshcomms; assert ctypes.CDLL('./user.so').works();"
        "print(*{line.split()[-1] for line in open('/proc/self/maps') if 'libmeshcomms' in line})"
    )
    assert installed.run("python", "-c", program).split() == [f"{lib}/libmeshcomms.so.0"]


def test_the_stubs_agree_with_the_extension(tmp_path):
    # Skipping imports spares reading torch's types, which the stubs do not use.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*]\nfollow_imports = skip\n")
    allowed = Path(__file__).with_name("stubtest_allowlist.txt")
    command = [sys.executable, "-m", "mypy.stubtest", "meshcomms._native", "--concise"]
    options = ["--mypy-config-file", "mypy.ini", "--allowlist", allowed]
    subprocess.run(command + options, cwd=tmp_path, check=True)


@only_in_full
@pytest.mark.parametrize("way", ["folder", "git", "sdist"])
def test_pip_installs_from(way, tmp_path):
    environment = Environment(tmp_path)
    source = f"git+file://{SOURCE}" if way == "git" else SOURCE
    if way == "sdist":
        environment.run("pip", "install", "build")
        environment.run("python", "-m", "build", "--sdist", "--outdir", ".", SOURCE)
        (source,) = tmp_path.glob("*.tar.gz")
    environment.run("pip", "install", source)
    environment.check_that_ranks_can_work()
