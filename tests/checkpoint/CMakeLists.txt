# Black-box tests of checkpoint.h. The tool, plain models and hand-made indices are tested from
# Python, in tests/bindings/checkpoint.
meshcomms_test(checkpoint_test
  LABEL comms
  SOURCES checkpoint_test.cpp copies_test.cpp mounts_test.cpp places_test.cpp steps.c
  LIBRARIES shard_arrays comms_harness ${CMAKE_DL_LIBS})
target_compile_definitions(checkpoint_test PRIVATE KEPT="${CMAKE_CURRENT_SOURCE_DIR}")

comms_selection(two_hosts.checkpoints TARGET checkpoint_test HOSTS 2 LABEL hosts
  CASES Checkpoint.Random* Checkpoint.Ranks* Copies.* Saver.*)

# On the stand-in. By itself, the case runs on a real device, or skips.
if(MESHCOMMS_WITH_NCCLX)
  target_compile_definitions(checkpoint_test PRIVATE WITH_DEVICES)
  target_link_libraries(checkpoint_test PRIVATE ncclx ncclx_private)
  add_dependencies(checkpoint_test standin_2_28)
  set(standin ${PROJECT_BINARY_DIR}/tests/libstandin_2_28.so)
  add_test(NAME DeviceCheckpoint COMMAND checkpoint_test --gtest_filter=DeviceCheckpoint.*)
  set_tests_properties(DeviceCheckpoint PROPERTIES LABELS comms TIMEOUT 600
    ENVIRONMENT "MESHCOMMS_CUDA_LIBRARY=${standin};MESHCOMMS_NCCL_LIBRARY=${standin}"
    FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
  gtest_discover_tests(checkpoint_test TEST_PREFIX gpu. TEST_FILTER DeviceCheckpoint.*
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS gpu TIMEOUT 120)
endif()

# It fails to compile if the library's own declarations differ from jansson's.
if(JANSSON_INCLUDE_DIR)
  add_library(jansson_declarations OBJECT declarations.c)
  target_include_directories(jansson_declarations PRIVATE
    ${PROJECT_SOURCE_DIR}/comms/include ${PROJECT_SOURCE_DIR}/comms/src ${JANSSON_INCLUDE_DIR})
  target_link_libraries(jansson_declarations PRIVATE transport_private)
endif()
