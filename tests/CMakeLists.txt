find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Precedes the command of a test that only `scripts/test --full` runs. It skips with 77.
set(only_in_full ${CMAKE_CURRENT_SOURCE_DIR}/only_in_full.sh)

# ctest starts the tests with the highest COST first, so that no long one is left to run alone. Those
# that take more than a few seconds state it, roughly in seconds.

# Test code is slow to compile, mostly in googletest's headers. So a target's C++ files are compiled
# several to a unit, and their names must differ. LEVEL is the optimisation.
function(meshcomms_test_code name level)
  target_compile_options(${name} PRIVATE -O${level} -g1)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
  get_target_property(c_files ${name} SOURCES)
  list(FILTER c_files INCLUDE REGEX "\\.c$")
  set_property(SOURCE ${c_files} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# What the sanitizers' presets build: the programs behind the labels that they run.
add_custom_target(sanitized_tests)
add_dependencies(sanitized_tests meshcomms-run)
set(sanitized_labels transport ncclx comms)
if(NOT MESHCOMMS_SANITIZE MATCHES "thread") # the kernels' tests have one thread
  list(APPEND sanitized_labels kernels)
endif()

# A googletest binary whose cases are ctest tests, labelled LABEL.
function(meshcomms_test name)
  cmake_parse_arguments(ARG "" "LABEL" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} test_runner GTest::gtest_main)
  # Optimising assertions triples their compile time. These suites spend their own time in other
  # programs, or in the libraries and the harness, which stay optimised.
  if(ARG_LABEL MATCHES "^(launch|perf|setup|tools|transport)$" OR comms_harness IN_LIST ARG_LIBRARIES)
    meshcomms_test_code(${name} 0)
  else()
    meshcomms_test_code(${name} 1)
  endif()
  if(ARG_LABEL IN_LIST sanitized_labels)
    add_dependencies(sanitized_tests ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 600)
endfunction()

# One ctest test, labelled guest, that runs a googletest binary's cases in one boot of the Soft-RoCE
# guest. FILTER is googletest's, and must match something; ENVIRONMENT lists NAME=value.
function(meshcomms_guest_test name)
  cmake_parse_arguments(ARG "" "TARGET;FILTER" "ENVIRONMENT" ${ARGN})
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/soft-roce
           env ${ARG_ENVIRONMENT} $<TARGET_FILE:${ARG_TARGET}> --gtest_filter=${ARG_FILTER})
  set_tests_properties(${name} PROPERTIES LABELS guest PROCESSORS 2 TIMEOUT 700 SKIP_RETURN_CODE 77
                       COST 100 FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
endfunction()

add_subdirectory(runner)
add_subdirectory(transport)
add_subdirectory(ncclx)
add_subdirectory(fuzz)
add_subdirectory(kernels)
add_subdirectory(schedule)
add_subdirectory(comms)
add_subdirectory(shm)
add_subdirectory(shard)
add_subdirectory(device)
add_subdirectory(checkpoint)
add_subdirectory(faults)
add_subdirectory(observe)
add_subdirectory(setup)
add_subdirectory(model)
add_subdirectory(tools)
add_subdirectory(launch)
add_subdirectory(package)
add_subdirectory(docs)
add_subdirectory(ci)
if(MESHCOMMS_BUILD_PERF)
  add_subdirectory(perf)
endif()
