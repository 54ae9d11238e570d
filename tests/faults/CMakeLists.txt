# The chaos run, and who is named for a fault. docs/reliability.md describes both.
add_executable(chaos
  chaos/driver.cpp
  chaos/injector.cpp
  chaos/main.cpp
  chaos/plan.cpp
  chaos/rank.cpp
  chaos/round.cpp
  chaos/tally.cpp
  chaos/work.cpp)
target_link_libraries(chaos PRIVATE comms_harness)
meshcomms_test_code(chaos 1)

add_test(NAME Chaos.CatchesPlantedFlaws COMMAND chaos --plants)
add_test(NAME Chaos.shm_tcp_mixed COMMAND chaos --rounds 150 --jobs 15 --timeout 2)
add_test(NAME Chaos.ucx COMMAND chaos --on ucx --rounds 12 --jobs 6 --timeout 3)
# Alone, since a rank that gets no processor time looks stopped.
set_tests_properties(Chaos.CatchesPlantedFlaws Chaos.shm_tcp_mixed Chaos.ucx PROPERTIES
  LABELS faults RUN_SERIAL ON TIMEOUT 600 SKIP_RETURN_CODE 77)

meshcomms_test(races_test LABEL faults SOURCES races_test.cpp
  LIBRARIES comms_harness ${CMAKE_DL_LIBS})

meshcomms_test(culprits_test LABEL faults SOURCES culprits_test.cpp LIBRARIES comms_harness)
comms_selection(tcp.culprits TARGET culprits_test HOSTS tcp LABEL faults CASES *)
comms_selection(two_hosts.culprits TARGET culprits_test HOSTS 2 LABEL faults
  CASES BehindALateRank.* Deadline.OfAMessage*)

get_target_property(providers transport_objects COMPILE_DEFINITIONS)
if(NOT RT_WITH_VERBS IN_LIST providers)
  return()
endif()
# One boot for all three programs. verbs.comms_sample has the abort and the kill, and these six
# rounds have a kill, an absence, an abort, a cut and a stop.
set(script [["$1" --gtest_filter="$2" && "$3" --gtest_filter="$4" && shift 4 && "$@"]])
add_test(NAME verbs.faults COMMAND ${PROJECT_SOURCE_DIR}/scripts/soft-roce
  env MC_TEST_HOSTS=verbs sh -c ${script} -
  $<TARGET_FILE:comms_test> Split.ADeathBeforeTheFirstCall*:Window.ADeadPeer*
  $<TARGET_FILE:culprits_test> BehindALateRank.ADead*:RankTwo.*:Interrupt.*
  $<TARGET_FILE:chaos> --on verbs --seed 14 --rounds 6 --jobs 3 --timeout 6 --slack 30)
set_tests_properties(verbs.faults PROPERTIES LABELS guest PROCESSORS 2 TIMEOUT 700 COST 100
  SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
