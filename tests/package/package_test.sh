#!/usr/bin/env bash
# Uses the installed package as a stranger would. The argument names the claim to check, and
# CMakeLists.txt provides the environment.
set -euo pipefail
: "${SOURCE:?}" "${BUILD:?}" "${LIBDIR:?}" "${VERSION:?}" "${CMAKE:?}" "${CC:?}" "${CXX:?}"

# Each claim installs for itself, into a folder outside the tree.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$SOURCE"/examples/all_reduce.c "$SOURCE"/tests/package/consumer/* .
prefix=$scratch/prefix
libraries=$prefix/$LIBDIR
export PKG_CONFIG_LIBDIR=$libraries/pkgconfig
unset PKG_CONFIG_PATH LD_LIBRARY_PATH DESTDIR

fail() {
    echo "$*" >&2
    exit 1
}

expect_equal() { [[ $1 == "$2" ]] || fail "expected \"$2\", got \"$1\""; }

# The package is moved after it is installed, so nothing in it may depend on its first prefix.
install_from() {
    "$CMAKE" --install "$1" --prefix "$scratch/first-prefix" >/dev/null
    mv "$scratch/first-prefix" "$prefix"
}

# expect_sums LAUNCHER PROGRAM
expect_sums() {
    local output
    output=$("$1" -n 3 "$2" | sort)
    expect_equal "$output" "$(printf 'rank %d of 3: 6 12 18\n' 0 1 2)"
}

expect_installed_sums() { expect_sums "$prefix/bin/meshcomms-run" "$1"; }

shared_libraries_of() { readelf -d "$1" | grep -oE 'lib(meshcomms|rdma-transport)[^]]*' || true; }

expect_ncclx_alone() {
    local stand_in=$BUILD/tests/libstandin_2_28.so output
    output=$(MESHCOMMS_NCCL_LIBRARY=$stand_in MESHCOMMS_CUDA_LIBRARY=$stand_in "$1")
    expect_equal "$output" "NCCL 22809, CUDA 13000, devices 8"
    expect_equal "$(shared_libraries_of "$1")" ""
}

# compile SOURCE PKG_CONFIG_ARGUMENTS [COMPILER_ARGUMENT]...
compile() {
    local query flags
    read -ra query <<<"$2"
    flags=$(pkg-config --cflags --libs "${query[@]}")
    read -ra flags <<<"$flags"
    "$CC" -std=c11 "$1" "${flags[@]}" "${@:3}" -o program
}

TheExampleSumsOverItsRanks() {
    expect_sums "$BUILD/bin/meshcomms-run" "$BUILD/examples/all_reduce"
    expect_equal "$("$BUILD/examples/all_reduce")" "rank 0 of 1: 1 2 3"
}

TheOneSidedExampleReadsAndWritesItsPeer() {
    expect_equal "$(MESHCOMMS_SOCKET_IFNAME=lo "$BUILD/examples/one_sided")" \
        'the visitor reads "a message from the owner" over shm
the owner finds "an answer from the visitor", with notification 7'
}

InstalledToolsFindTheirLibraries() {
    install_from "$BUILD"
    expect_equal "$("$prefix/bin/meshcomms-info" --version)" "meshcomms-info $VERSION"
    if grep -rlF -e "$SOURCE" -e "$BUILD" "$libraries"/{cmake,pkgconfig}; then
        fail "those files point into the source or build tree"
    fi
}

PkgConfigLinksTheSharedLibrary() {
    install_from "$BUILD"
    expect_equal "$(pkg-config --modversion meshcomms)" "$VERSION"
    compile all_reduce.c meshcomms -Wl,-rpath,"$libraries"
    [[ -n $(shared_libraries_of program) ]] || fail "the program was linked statically"
    expect_installed_sums ./program
}

PkgConfigLinksTheStaticLibrary() {
    install_from "$BUILD"
    compile all_reduce.c "--static meshcomms" -static
    expect_equal "$(shared_libraries_of program)" ""
    expect_installed_sums ./program
}

FindPackageGivesSharedAndStaticTargets() {
    install_from "$BUILD"
    "$CMAKE" -S . -B build -DCMAKE_PREFIX_PATH="$prefix" -DWANTED_VERSION="$VERSION"
    "$CMAKE" --build build
    expect_installed_sums build/shared
    expect_installed_sums build/static
    expect_equal "$(shared_libraries_of build/static)" ""
    expect_equal "$(build/transport_only)" "$VERSION"
    expect_ncclx_alone build/ncclx_only
}

PkgConfigLinksNcclxAlone() {
    install_from "$BUILD"
    compile ncclx_only.c ncclx -Wl,-rpath,"$libraries"
    expect_ncclx_alone ./program
}

TransportBuildsAndInstallsAlone() {
    cp -r "$SOURCE/transport" .
    "$CMAKE" -S transport -B build -DCMAKE_BUILD_TYPE=Debug -DCMAKE_INSTALL_LIBDIR="$LIBDIR"
    "$CMAKE" --build build
    install_from build
    compile transport_only.c rdma-transport -Wl,-rpath,"$libraries"
    expect_equal "$(./program)" "$VERSION"
}

AProviderThatIsLeftOutIsAWarningOrOnRequestAnError() {
    mkdir -p old/infiniband old/ucp/api
    touch old/infiniband/verbs.h
    echo '#define UCP_API_MINOR 12' >old/ucp/api/ucp_version.h
    local provider configure=("$CMAKE" -S "$SOURCE/transport" -B build --log-level=WARNING
        -DMESHCOMMS_VERBS_INCLUDE_DIR="$PWD/old" -DUCX_INCLUDE_DIR="$PWD/old")
    "${configure[@]}" 2>warnings
    "${configure[@]}" -DMESHCOMMS_REQUIRE_PROVIDERS=ON 2>errors && fail "it was configured"
    for provider in verbs ucx; do
        expect_equal "$(grep -l "The $provider provider is left out" warnings errors)" \
            $'warnings\nerrors'
    done
}

TheWheelHasEveryProviderATrueTagAndWorksWithoutTheirLibraries() {
    local wheel file info provider
    # A flag for this machine must not reach the compiler, which would refuse this one.
    wheel=$(env -u CC -u CXX CFLAGS=-march=mine CXXFLAGS=-march=mine "$SOURCE/scripts/wheel" --out .)
    [[ $wheel =~ manylinux_2_([0-9]+)_ ]] || fail "$wheel has no manylinux tag"
    local promised=${BASH_REMATCH[1]}
    python3 -m venv venv
    venv/bin/pip install --quiet --no-index "$wheel"

    local package=(venv/lib/python*/site-packages/meshcomms)
    local binaries=("${package[0]}"/{_native*.so,lib/*.so.0,bin/*} venv/bin/meshcomms-run)
    for file in "${binaries[@]}"; do
        expect_equal "$(readelf -d "$file" | sed -nE '/NEEDED.*lib(ibverbs|uc)|PATH.*(\[|:)\//p')" ""
        (($(objdump -T "$file" | grep -oP 'GLIBC_2\.\K\d+' | sort -n | tail -1) <= promised)) ||
            fail "$file needs a later glibc than 2.$promised"
    done

    # Only its provider names each. The loader finds the empty files first, and cannot load them.
    mkdir hidden
    for file in libibverbs.so.1 libucp.so.0; do
        grep -qF "$file" "${package[0]}/lib/librdma-transport.so.0" || fail "nothing opens $file"
        touch "hidden/$file"
    done
    export LD_LIBRARY_PATH=$PWD/hidden
    unset PYTHONPATH
    info=$(venv/bin/meshcomms-info)
    for provider in 'shm +usable' 'tcp +usable' 'verbs +not usable' 'ucx .*libucp.so.0'; do
        grep -qE "^ +$provider" <<<"$info" || fail "no \"$provider\" in: $info"
    done
    expect_equal "$(venv/bin/meshcomms-run -n 2 venv/bin/python -c '
import array, meshcomms
with meshcomms.new_comm() as comm:
    comm.all_reduce(data := array.array("i", [comm.get_rank() + 1, 5]))
    print(*data, end=";")')" "3 10;3 10;"
}

PublicHeadersCompileAloneAsCAndCxx() {
    install_from "$BUILD"
    local header strict=(-Wall -Wextra -pedantic -Werror -fsyntax-only -I "$prefix/include")
    expect_equal "$(ls "$prefix/include")" meshcomms
    for header in "$prefix"/include/meshcomms/*; do
        # Twice, to try the include guard.
        printf '#include <meshcomms/%s>\n' "${header##*/}"{,} >twice.c
        "$CC" -std=c11 "${strict[@]}" twice.c
        "$CXX" -std=c++11 "${strict[@]}" -x c++ twice.c
    done
}

# expect_exports LIBRARY HEADER PREFIX
expect_exports() {
    local exported declared
    # Absolute symbols are the names of the versions themselves.
    exported=$(nm -D --defined-only "$libraries/$1" | awk '$2 != "A" { print $3 }')
    if grep -vE "^$3[A-Za-z0-9_]+@@?[A-Z]" <<<"$exported"; then
        fail "$1 exports those, which lack a version or the prefix $3"
    fi
    declared=$("$CC" -E -P -I "$prefix/include" "$prefix/include/meshcomms/$2" |
        grep -oE "\b$3[A-Za-z0-9_]+\(" | tr -d '(')
    if grep -vxFf <(cut -d @ -f 1 <<<"$exported") <<<"$declared"; then
        fail "$2 declares those, which $1 does not export"
    fi
}

# relink LIBRARY VERSION_SCRIPT SUFFIX: the same code, with its private symbols in PRIVATE<SUFFIX>.
relink() {
    sed "s/_@MESHCOMMS_VERSION@/$3/" "$SOURCE/$2" >symbols.map
    "$CC" -shared -Wl,--whole-archive "$libraries/lib$1.a" -Wl,--no-whole-archive -pthread -ldl -lm \
        -Wl,--version-script=symbols.map,-soname,"lib$1.so.0" -o "$libraries/lib$1.so.$VERSION"
}

# expect_one_release LIBRARY VERSION_SCRIPT PREFIX
expect_one_release() {
    local suffix output
    for suffix in "" _0.0.1 _99.0.0; do # 0.1.0 had none
        relink "$1" "$2" "$suffix"
        output=$(./program 2>&1) && fail "libmeshcomms loaded with $3_PRIVATE$suffix"
        [[ $output == *"version \`$3_PRIVATE_$VERSION' not found"* ]] || fail "$output"
    done
    relink "$1" "$2" "_$VERSION"
    expect_equal "$(./program)" "rank 0 of 1: 1 2 3"
}

TheLoaderRefusesAMixOfReleases() {
    install_from "$BUILD"
    compile all_reduce.c meshcomms -Wl,-rpath,"$libraries"
    expect_one_release rdma-transport transport/src/symbols.map RT
    if [[ $(readelf -d "$libraries/libmeshcomms.so") == *libncclx* ]]; then
        expect_one_release ncclx ncclx/symbols.map NCCLX
    fi
}

# The program is linked against a stub with that release's symbols, and refers to each of them.
ProgramsLinkedAgainstTheFirstReleaseStillLoad() {
    install_from "$BUILD"
    local script library names
    for script in "$SOURCE"/tests/package/exports-0.1.0/*.map; do
        library=lib$(basename "$script" .map).so.0
        mapfile -t names < <(grep -oE '\w+;' "$script" | tr -d ';')
        printf 'void %s(void) {}\n' "${names[@]}" >stub.c
        "$CC" -shared -fPIC stub.c -Wl,--version-script="$script",-soname,"$library" -o stub.so
        {
            printf 'void %s(void);\n' "${names[@]}"
            echo "void (*used[])(void) = {$(printf '%s, ' "${names[@]}")};"
            echo 'int main(void) { return 0; }'
        } >user.c
        "$CC" user.c stub.so -o program
        LD_BIND_NOW=1 LD_LIBRARY_PATH=$libraries ./program
    done
}

SharedLibrariesExportTheirHeadersAndOnlyVersionedPrefixedSymbols() {
    install_from "$BUILD"
    expect_exports librdma-transport.so transport.h rt_
    expect_exports libncclx.so ncclx.h ncclx
    expect_exports libmeshcomms.so comms.h mc_
    expect_exports libmeshcomms.so checkpoint.h mc_
    expect_exports libmeshcomms.so extend.h mc_
    expect_exports libmeshcomms.so launcher.h mc_
    expect_exports libmeshcomms.so sharding.h mc_
    expect_exports libmeshcomms.so trace.h mc_
    expect_exports libmeshcomms.so weight_sync.h mc_
}

"$1"
