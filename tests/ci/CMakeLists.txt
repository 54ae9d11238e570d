# Older releases of ctest write no such report.
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.21)
  add_test(NAME Skips.OnlyThoseOnTheListPass COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/skips_test.sh
    ${CMAKE_CTEST_COMMAND} ${PROJECT_SOURCE_DIR}/scripts/skips $<TARGET_FILE:comms_test>)
  set_tests_properties(Skips.OnlyThoseOnTheListPass PROPERTIES LABELS tools)
  add_test(NAME GpuScript.AStageEndsInTimeAndFailsIfNoGpuTestRan
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_test.sh ${PROJECT_SOURCE_DIR}/scripts)
  set_tests_properties(GpuScript.AStageEndsInTimeAndFailsIfNoGpuTestRan PROPERTIES LABELS tools)
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME Floors.EachBreachIsNamed
    COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/floors_test.py)
  set_tests_properties(Floors.EachBreachIsNamed PROPERTIES LABELS tools)
endif()
