meshcomms_test(observe_test LABEL comms
  SOURCES dumps_test.cpp hooks_test.cpp
  LIBRARIES comms_harness GTest::gmock)

comms_selection(observe.tcp TARGET observe_test HOSTS tcp LABEL comms CASES *)
comms_selection(observe.two_hosts TARGET observe_test HOSTS 2 LABEL hosts
  CASES Counters.* NanCheck.Every* Verdict.*)

if(NOT TARGET meshcomms-trace)
  target_compile_definitions(observe_test PRIVATE TRACE_PATH="")
  return()
endif()
target_compile_definitions(observe_test PRIVATE TRACE_PATH="$<TARGET_FILE:meshcomms-trace>")
add_dependencies(observe_test meshcomms-trace)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "The tests of meshcomms-trace's input are left out: they need Python 3.10")
  return()
endif()
add_test(NAME observe.trace_files
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/trace_test.py)
set_tests_properties(observe.trace_files PROPERTIES LABELS comms TIMEOUT 600
  ENVIRONMENT TRACE=$<TARGET_FILE:meshcomms-trace>)
