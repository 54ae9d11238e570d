# Black-box tests of comms.h. MC_TEST_FULL=1 adds the long sweeps, and MC_TEST_HOSTS spreads the
# ranks over hosts: see harness/placement.h.
add_library(comms_harness OBJECT
  harness/buffer.cpp
  harness/job.cpp
  harness/network.cpp
  harness/outcome.cpp
  harness/placement.cpp
  harness/reference.cpp
  harness/sandbox.cpp
  harness/sequence.cpp
  harness/store.cpp
  harness/trial.cpp)
target_link_libraries(comms_harness PUBLIC meshcomms::comms meshcomms::transport test_runner)
meshcomms_test_code(comms_harness 1)

meshcomms_test(comms_test
  LABEL comms
  SOURCES
    allocation_test.cpp
    async_test.cpp
    bad_input_test.cpp
    collectives_test.cpp
    containers_test.cpp
    creation_test.cpp
    entanglement_test.cpp
    failure_test.cpp
    healthy_test.cpp
    messages_test.cpp
    mismatch_test.cpp
    options_test.cpp
    persistent_test.cpp
    property_test.cpp
    reductions_test.cpp
    registration_test.cpp
    resources_test.cpp
    shrink_test.cpp
    split_test.cpp
    windows_test.cpp
  LIBRARIES comms_harness)

# Creation with no store, on one host and on several.
meshcomms_test(direct_test LABEL comms SOURCES group_test.cpp handles_test.cpp LIBRARIES comms_harness)

# The logic of a shrink, in a simulated network.
meshcomms_test(agreement_test
  LABEL comms
  SOURCES agreement_test.cpp ${PROJECT_SOURCE_DIR}/comms/src/leaves/agreement/agreement.c
  LIBRARIES meshcomms::comms transport_private)
target_include_directories(agreement_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)

meshcomms_test(harness_test LABEL hosts SOURCES harness_test.cpp LIBRARIES comms_harness)

meshcomms_test(cpu_list_test LABEL comms SOURCES cpu_list_test.cpp)
target_include_directories(cpu_list_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)

meshcomms_test(encodings_test
  LABEL comms
  SOURCES
    encodings_test.cpp
    ${PROJECT_SOURCE_DIR}/comms/src/leaves/topology/host_map.c
    ${PROJECT_SOURCE_DIR}/comms/src/leaves/topology/strided.c
  LIBRARIES meshcomms::comms)
target_include_directories(encodings_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)

meshcomms_test(cpu_quota_test
  LABEL comms
  SOURCES cpu_quota_test.cpp cpu_quota_probe.c
  LIBRARIES comms_harness transport_private ${CMAKE_DL_LIBS})
target_include_directories(cpu_quota_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)

# These copies count their basic blocks, and take the place of the static libraries' own.
add_library(counted_code OBJECT
  ${PROJECT_SOURCE_DIR}/comms/src/api/calls/allocation.c
  ${PROJECT_SOURCE_DIR}/comms/src/api/calls/pool.c
  ${PROJECT_SOURCE_DIR}/comms/src/core/tick.c
  ${PROJECT_SOURCE_DIR}/comms/src/core/waits.c
  ${PROJECT_SOURCE_DIR}/comms/src/leaves/memory/ranges.c
  ${PROJECT_SOURCE_DIR}/comms/src/ops/p2p/batch.c
  ${PROJECT_SOURCE_DIR}/comms/src/ops/p2p/match.c
  ${PROJECT_SOURCE_DIR}/comms/src/ops/p2p/p2p.c
  ${PROJECT_SOURCE_DIR}/comms/src/ops/window/window.c
  ${PROJECT_SOURCE_DIR}/transport/src/base/table.c
  ${PROJECT_SOURCE_DIR}/transport/src/memory/alloc.c)
target_compile_options(counted_code PRIVATE -O1 -fsanitize-coverage=trace-pc)
target_include_directories(counted_code
  PUBLIC ${PROJECT_SOURCE_DIR}/comms/src PRIVATE ${PROJECT_SOURCE_DIR}/transport/src)
target_link_libraries(counted_code PUBLIC comms_static transport_private)
meshcomms_test(growth_test
  LABEL hosts
  SOURCES growth_test.cpp growth_probe.c $<TARGET_OBJECTS:comms_harness>
  LIBRARIES counted_code)

# Tests that choose their own hosts.
meshcomms_test(hosts_test
  LABEL hosts
  SOURCES hosts/connections_test.cpp hosts/namespaces_test.cpp hosts/placements_test.cpp
  LIBRARIES comms_harness)

meshcomms_test(startup_test LABEL hosts SOURCES hosts/startup_test.cpp LIBRARIES comms_harness)

meshcomms_test(directory_test LABEL comms SOURCES hosts/directory_test.cpp LIBRARIES comms_harness)

# The whole of comms_test again, as tcp.Collectives.WorkOnThreads and so on.
gtest_discover_tests(comms_test TEST_PREFIX tcp. DISCOVERY_MODE PRE_TEST
  DISCOVERY_TIMEOUT 60 PROPERTIES LABELS hosts TIMEOUT 600 ENVIRONMENT MC_TEST_HOSTS=tcp)

# One ctest test for the cases of TARGET that match any of the patterns in CASES.
function(comms_selection name)
  cmake_parse_arguments(ARG "" "TARGET;HOSTS;LABEL" "CASES" ${ARGN})
  list(JOIN ARG_CASES : filter)
  add_test(NAME ${name} COMMAND ${ARG_TARGET} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 600 COST 10
    ENVIRONMENT MC_TEST_HOSTS=${ARG_HOSTS} FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
endfunction()

# Where some peers share memory and others do not. hosts_test has the collectives.
set(faults Abort.* Destroy.* LostRank.* MidTransfer.* Mismatch.* Shrink.* StickyError.* Timeout.*)
set(other_calls Batch.* Messages.* Persistent.* Signal.* Split.* Window.*)
comms_selection(two_hosts.faults TARGET comms_test HOSTS 2 LABEL hosts CASES ${faults})
comms_selection(two_hosts.other_calls TARGET comms_test HOSTS 2 LABEL hosts CASES ${other_calls})
comms_selection(two_hosts.direct TARGET direct_test HOSTS 2 LABEL hosts CASES *)
comms_selection(tcp.direct TARGET direct_test HOSTS tcp LABEL hosts CASES *)

# A little of everything, for runs that cannot afford it all.
set(sample
  Abort.FromAnotherThread*
  Async.ACallCompletesWhile*
  Batch.OneTruncated*
  Collectives.WorkFromEveryRoot
  Collectives.WorkOnLargeHeapBuffers
  LostRank.IsNamedAlthough*
  Messages.ReceiveThenSend*
  Mismatch.NamesTheCall*
  Persistent.PeersMayMake*
  Reductions.Average*
  Registration.*
  Shrink.AfterAnyRank*
  Split.RowsAndColumns*
  Window.CountsAndOffsets*
  Window.TheOwnerNever*)

# Each rank takes a while to start UCX, so the whole suite is a long run there.
comms_selection(ucx.comms_sample TARGET comms_test HOSTS ucx LABEL hosts CASES ${sample})
comms_selection(ucx.faults TARGET comms_test HOSTS ucx LABEL hosts
  CASES Abort.* LostRank.* MidTransfer.*)
add_test(NAME ucx.comms_whole COMMAND ${only_in_full} $<TARGET_FILE:comms_test>)
set_tests_properties(ucx.comms_whole PROPERTIES LABELS hosts TIMEOUT 3600 SKIP_RETURN_CODE 77
  ENVIRONMENT MC_TEST_HOSTS=ucx)

# Sanitizer runs take only the label comms.
if(MESHCOMMS_SANITIZE)
  add_dependencies(sanitized_tests hosts_test)
  comms_selection(sample.tcp TARGET comms_test HOSTS tcp LABEL comms
    CASES ${sample} MidTransfer.An* Window.NoGet*)
  comms_selection(sample.placements TARGET hosts_test HOSTS tcp LABEL comms
    CASES Placement.Random* SharedConnections.Survive*)
endif()

get_target_property(providers transport_objects COMPILE_DEFINITIONS)
if(NOT RT_WITH_VERBS IN_LIST providers)
  return()
endif()
list(JOIN sample : filter)
meshcomms_guest_test(verbs.comms_sample TARGET comms_test FILTER ${filter}
  ENVIRONMENT MC_TEST_HOSTS=verbs)

# Without the suites that count resources or race short timeouts, which emulation would upset, and
# the case that connects 67 ranks with each other, which there outlasts its deadline.
add_test(NAME verbs.comms_whole COMMAND ${only_in_full}
  ${PROJECT_SOURCE_DIR}/scripts/soft-roce env MC_TEST_HOSTS=verbs $<TARGET_FILE:comms_test>
  --gtest_filter=-Containers.*:Create.*:Resources.*:*.WorkOnMoreRanksThanAWord*)
set_tests_properties(verbs.comms_whole PROPERTIES LABELS guest PROCESSORS 2 SKIP_RETURN_CODE 77
  TIMEOUT 7300 ENVIRONMENT SOFT_ROCE_TIMEOUT=7200)
