#!/usr/bin/env bash
# usage: skips_test.sh CTEST SKIPS COMMS_TEST
# Runs scripts/skips on the report of a real ctest run.
set -euo pipefail
ctest=$1 skips=$2 comms_test=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat >CTestTestfile.cmake <<END
add_test(passes true)
add_test(whole sh -c "echo no guest; exit 77")
add_test(in_part env MC_TEST_HOSTS=tcp "$comms_test" --gtest_filter=Shrink.Only*:Shrink.BadArg*)
set_tests_properties(whole PROPERTIES SKIP_RETURN_CODE 77)
END
"$ctest" --output-junit report.xml --test-output-size-passed 10000000

# expect_lines LIST LINES: with that list, the check fails, and offers those lines.
expect_lines() {
    echo "$1" >list
    if "$skips" list report.xml 2>complaints; then echo "passed with: $1" && exit 1; fi
    diff <(sed -n 's/^    //p' complaints) <(echo "$2")
}

both=$'in_part | it chooses its own hosts\nwhole | no guest'
expect_lines "" "$both"
expect_lines $'* | it chooses *\nwhole | no GPU' "whole | no guest"
expect_lines "$both"$'\nrequires whole\nrequires absent' $'requires whole\nrequires absent'
printf '%s\nrequires passes\n' "$both" >list
"$skips" list report.xml
