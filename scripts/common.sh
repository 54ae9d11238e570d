# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the repository.

script_name=$0
script_path=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

say() { printf '%s: %s\n' "$script_name" "$*" >&2; }

fail() {
    say "$@"
    exit 1
}

bad_usage() {
    say "$* (try --help)"
    exit 2
}

# Prints the calling script's opening comment.
show_help() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$script_path"
}

has_command() { command -v "$1" >/dev/null; }

# has_header COMPILER LANGUAGE HEADER
has_header() { "$1" -E -x "$2" - <<<"#include <$3>" >/dev/null 2>&1; }

# Whether the machine has what the Debian package $1 provides, however it got there.
is_present() {
    case $1 in
    gcc) has_command "${CC:-cc}" ;;
    g++) has_command "${CXX:-c++}" ;;
    libc6-dev) has_header "${CC:-cc}" c stdio.h ;;
    libgtest-dev) has_header "${CXX:-c++}" c++ gtest/gtest.h ;;
    libgmock-dev) has_header "${CXX:-c++}" c++ gmock/gmock.h ;;
    libmpich-dev) pkg-config --exists mpi 2>/dev/null || pkg-config --exists mpich 2>/dev/null ;;
    libjansson-dev) has_header "${CC:-cc}" c jansson.h ;;
    libucx-dev) has_header "${CC:-cc}" c ucp/api/ucp.h ;;
    libibverbs-dev) has_header "${CC:-cc}" c infiniband/verbs.h ;;
    ibverbs-providers) [[ -e /etc/libibverbs.d/rxe.driver ]] ;;
    qemu-system-x86) has_command qemu-system-x86_64 ;;
    busybox-static) has_command busybox && ! ldd "$(command -v busybox)" &>/dev/null ;;
    kmod) PATH=$PATH:/usr/sbin:/sbin has_command modprobe ;;
    iproute2) PATH=$PATH:/usr/sbin:/sbin has_command rdma ;;
    perftest) has_command ib_write_bw ;;
    nftables) PATH=$PATH:/usr/sbin:/sbin has_command nft ;;
    libclang-rt-dev)
        has_command clang && [[ -n $(find -L "$(clang -print-resource-dir)" -name '*fuzzer*.a') ]]
        ;;
    openmpi-bin) has_command mpirun.openmpi ;;
    libopenmpi-dev) pkg-config --exists ompi 2>/dev/null ;;
    mpich) has_command mpiexec.mpich ;;
    munge) PATH=$PATH:/usr/sbin has_command munged ;;
    slurmd | slurmctld) PATH=$PATH:/usr/sbin has_command "$1" ;;
    slurm-client) has_command srun ;;
    ninja-build) has_command ninja ;;
    abigail-tools) has_command abidiff ;;
    g++-aarch64-linux-gnu) has_command aarch64-linux-gnu-g++ ;;
    qemu-user) has_command qemu-aarch64 ;;
    googletest) [[ -e /usr/src/googletest/CMakeLists.txt ]] ;;
    python3-venv) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
    python3-dev)
        [[ -e $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]
        ;;
    *) has_command "$1" ;;
    esac
}

# Installs those of the given Debian packages that are missing, or says how to.
need() {
    local package missing=() as_root=()
    for package in "$@"; do
        is_present "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    has_command apt-get || fail "install your system's equivalents of these Debian packages," \
        "and run this again: ${missing[*]}"
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null ||
            fail "run this first: sudo apt-get update && sudo apt-get install ${missing[*]}"
        as_root=(sudo -n)
    fi
    say "installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
        apt-get -qq -o DPkg::Lock::Timeout=120)
    # One unreachable source fails the update, though the rest may be all that is needed.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 ||
        fail "could not install ${missing[*]}"
}

# Each takes further packages, so that a user who cannot install any is told of them all at once.
need_to_build() { need gcc libc6-dev cmake ninja-build libjansson-dev "$@"; }
need_to_test() { need_to_build g++ libgtest-dev libgmock-dev pkg-config python3 spin "$@"; }

# For the fuzzers, and for faults between network namespaces. Without them, those tests skip.
want_fuzzers() { (need clang libclang-rt-dev) || true; }
want_networks() { (need iproute2 nftables hostname) || true; }

# Without UCX's headers the ucx provider is left out of the build, and its tests skip.
want_ucx() { (need libucx-dev) || true; }

# Likewise for verbs. A build goes on without either, and CMake warns of what it leaves out.
want_rdma() {
    (need libibverbs-dev) || true
    want_ucx
}

# What scripts/soft-roce needs. Where that cannot be had, the tests that use it skip, and say why.
want_guest() {
    (need libibverbs-dev ibverbs-providers qemu-system-x86 busybox-static cpio kmod iproute2) ||
        return 0
    scripts/soft-roce --prepare 2>/dev/null && return
    # Container images come without the package lists in which the guest's kernel is looked up.
    if ((EUID == 0)); then apt-get -qq update; else sudo -n apt-get -qq update; fi >&2 || true
    scripts/soft-roce --prepare || true
}

# The launchers that tests/launch starts jobs with. Its tests skip those that are missing.
want_launchers() {
    (need iproute2 openmpi-bin libopenmpi-dev mpich) || true
    # Slurm's packages start daemons, unless a policy forbids that, as it does in most containers.
    local policy=0
    /usr/sbin/policy-rc.d slurmd start &>/dev/null || policy=$?
    if ((policy == 101)); then
        (need munge slurmctld slurmd slurm-client) || true
    elif ! is_present slurmd; then
        say "to test under Slurm too, install these, which start daemons:" \
            "munge slurmctld slurmd slurm-client"
    fi
}

# pip_install ENVIRONMENT ARGUMENT...: installs from PyPI, and first makes the virtual environment
# if there is none. It uses uv, which unpacks torch several times as fast as pip.
pip_install() {
    local python=$1/bin/python uv=build/uv/bin/uv
    if [[ ! -x $uv ]]; then
        need python3 python3-venv
        python3 -m venv build/uv && build/uv/bin/pip install --quiet uv >&2 || return
    fi
    [[ -x $python ]] || python3 -m venv --without-pip "$1" || return
    shift
    # uv does not read pip's settings.
    local index=${PIP_INDEX_URL:-$(build/uv/bin/pip config get global.index-url 2>/dev/null)}
    env ${index:+"UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}"} \
        "$uv" pip install --quiet --python "$python" "$@" >&2
}

# The Python of the bindings' tests. MC_TEST_VENV names an environment to use as it is.
test_venv=${MC_TEST_VENV:-$PWD/build/venv}

# uv compiles no bytecode, and without it each import of torch takes several times as long.
unset PYTHONDONTWRITEBYTECODE

need_to_build_bindings() {
    need g++ python3 python3-dev
    [[ -n ${MC_TEST_VENV-} ]] || pip_install "$test_venv" 'pybind11>=3'
}

need_torch() {
    [[ -n ${MC_TEST_VENV-} ]] || pip_install "$test_venv" -r scripts/test-requirements.txt
}

# configure FOLDER [CMAKE_ARGUMENT]...: a folder that exists keeps its generator.
configure() {
    CMAKE_GENERATOR=Ninja cmake -S . -B "$@" --log-level=WARNING >&2
}

# build FOLDER|--preset NAME [CMAKE_ARGUMENT]...
build() {
    cmake --build "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
}

# run_ctest PRESET [CTEST_ARGUMENT]...: more tests at once than cores, since many mostly wait.
run_ctest() {
    local command=(ctest --parallel "${CTEST_PARALLEL_LEVEL:-$((2 * $(nproc)))}" --preset "$@")
    # Older sanitizer runtimes crash at start-up under newer kernels' wider address randomisation.
    if [[ $1 == address* || $1 == thread ]] && setarch -R true 2>/dev/null; then
        command=(setarch -R "${command[@]}")
    fi
    "${command[@]}"
}
