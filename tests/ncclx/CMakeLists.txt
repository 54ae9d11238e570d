add_subdirectory(standin)

meshcomms_test(ncclx_test LABEL ncclx
  SOURCES extensions_test.cpp faults_test.cpp harness.cpp ../kernels/reference.cpp
  LIBRARIES meshcomms::ncclx meshcomms::comms ncclx_private ${CMAKE_DL_LIBS})
target_include_directories(ncclx_test PRIVATE standin ${PROJECT_SOURCE_DIR}/ncclx/src)
target_compile_options(ncclx_test PRIVATE -O0)
target_compile_definitions(ncclx_test PRIVATE
  STANDIN_2_28="$<TARGET_FILE:standin_2_28>" STANDIN_NEWEST="$<TARGET_FILE:standin_newest>")
add_dependencies(ncclx_test standin_2_28 standin_newest)

# scripts/test --gpu builds this target, and runs the tests labelled gpu.
add_executable(ncclx_probe probe.c)
target_link_libraries(ncclx_probe PRIVATE meshcomms::ncclx ncclx_private ${CMAKE_DL_LIBS})
add_custom_target(ncclx_gpu_tests DEPENDS ncclx_test ncclx_probe meshcomms-run)
if(MESHCOMMS_SANITIZE)
  return()
endif()

add_test(NAME Ncclx.TheSameOnNccl2_28
         COMMAND ncclx_test --gtest_filter=-Logic.*:Reproducible.Every*:StandInFailures.*)
set_tests_properties(Ncclx.TheSameOnNccl2_28 PROPERTIES
  LABELS ncclx TIMEOUT 600 ENVIRONMENT MC_TEST_NCCL=2.28)
gtest_discover_tests(ncclx_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_PREFIX Gpu.
  TEST_FILTER -StandIn*:Logic.*
  PROPERTIES LABELS gpu TIMEOUT 120 RESOURCE_LOCK gpu ENVIRONMENT MC_TEST_NCCL=real)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/real_test.sh)
set(environment
  SOURCE=${PROJECT_SOURCE_DIR} BUILD=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER}
  CUDA_INCLUDE=${MESHCOMMS_CUDA_INCLUDE} NCCL_INCLUDE=${MESHCOMMS_NCCL_INCLUDE}
  NCCL_LIBRARY=${MESHCOMMS_NCCL_FILE})
function(real_test name claim label)
  add_test(NAME ${name} COMMAND ${script} ${claim})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}" ${ARGN})
endfunction()

# Each function of the script whose name starts with a capital is a test.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(STRINGS ${script} claims REGEX "^[A-Z][A-Za-z]+\\(\\) {$")
list(TRANSFORM claims REPLACE "\\(.*" "")
foreach(claim ${claims})
  real_test(Ncclx.${claim} ${claim} ncclx)
endforeach()
real_test(Gpu.Ncclx.EveryBenchmarkMatchesItsPlainCalls on_gpu gpu RESOURCE_LOCK gpu TIMEOUT 120)
