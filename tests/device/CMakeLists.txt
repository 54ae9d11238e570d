add_executable(without_ncclx without_ncclx.c
  ${PROJECT_SOURCE_DIR}/comms/src/leaves/gpu/backend_absent.c
  ${PROJECT_SOURCE_DIR}/comms/src/ops/device/nccl_absent.c
  $<TARGET_OBJECTS:comms_core> $<TARGET_OBJECTS:comms_kernels> $<TARGET_OBJECTS:comms_schedule>)
target_include_directories(without_ncclx PRIVATE
  ${PROJECT_SOURCE_DIR}/comms/include ${PROJECT_SOURCE_DIR}/comms/src)
target_link_libraries(without_ncclx PRIVATE
  meshcomms::transport transport_private Threads::Threads ${CMAKE_DL_LIBS} m)
add_test(NAME DeviceInput.ABuildWithoutNcclxSaysSo COMMAND without_ncclx)
set_tests_properties(DeviceInput.ABuildWithoutNcclxSaysSo PROPERTIES LABELS comms)
add_dependencies(sanitized_tests without_ncclx)

if(NOT MESHCOMMS_WITH_NCCLX)
  return()
endif()

# The same cases run twice: on the stand-in, and as gpu.NAME on the real libraries, if there is a GPU.
add_executable(device_test device_test.cpp $<TARGET_OBJECTS:shard_arrays>)
target_include_directories(device_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(device_test PRIVATE
  comms_harness ncclx ncclx_private GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(device_test PRIVATE -O0 -g1)
add_dependencies(device_test standin_2_28)
add_dependencies(sanitized_tests device_test)

set(library ${PROJECT_BINARY_DIR}/tests/libstandin_2_28.so)
set(standin MESHCOMMS_CUDA_LIBRARY=${library} MESHCOMMS_NCCL_LIBRARY=${library})

foreach(suite Children Collectives Faults Groups Input Memory Messages Reshard Streams Sync Trace)
  add_test(NAME Device${suite} COMMAND device_test --gtest_filter=Device${suite}.*)
  set_tests_properties(Device${suite} PROPERTIES LABELS comms TIMEOUT 600 ENVIRONMENT "${standin}"
    FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
endforeach()
gtest_discover_tests(device_test TEST_PREFIX gpu. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  PROPERTIES LABELS gpu TIMEOUT 120)

if(NOT MESHCOMMS_SANITIZE) # whose runtime must be loaded first
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/late)
  add_executable(late_driver late_driver.c)
  target_link_libraries(late_driver PRIVATE meshcomms::comms)
  foreach(name cuda cudart)
    add_library(late_${name} SHARED late_driver.c)
    target_compile_definitions(late_${name} PRIVATE AS_LIBRARY)
    set_target_properties(late_${name} PROPERTIES
      OUTPUT_NAME ${name} SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
    add_dependencies(late_driver late_${name})
  endforeach()
  set(name DeviceInput.ADevicePointerIsRefusedThoughCudaStartedAfterTheCommunicator)
  add_test(NAME ${name} COMMAND late_driver)
  set_tests_properties(${name} PROPERTIES LABELS comms
    ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:late_cudart>;LD_LIBRARY_PATH=${folder}")
endif()

if(MESHCOMMS_BUILD_PERF)
  set(command bash ${CMAKE_CURRENT_SOURCE_DIR}/perf_test.sh ${PROJECT_BINARY_DIR}/bin)
  add_test(NAME DevicePerf COMMAND ${command})
  set_tests_properties(DevicePerf PROPERTIES LABELS perf TIMEOUT 600 ENVIRONMENT "${standin}")
  add_test(NAME gpu.DevicePerf COMMAND ${command})
  set_tests_properties(gpu.DevicePerf PROPERTIES LABELS gpu TIMEOUT 240 SKIP_RETURN_CODE 77)
endif()

# The example as it stands, linked with the stand-in in place of the CUDA runtime.
if(TARGET example_device)
  add_executable(device_example ${PROJECT_SOURCE_DIR}/examples/device.c)
  target_include_directories(device_example SYSTEM PRIVATE
    $<TARGET_PROPERTY:example_device,CUDA_HEADERS>)
  target_link_libraries(device_example PRIVATE meshcomms::comms standin_2_28)
  add_test(NAME DeviceExample COMMAND meshcomms-run -n 3 $<TARGET_FILE:device_example>)
  set_tests_properties(DeviceExample PROPERTIES LABELS tools ENVIRONMENT "${standin}"
    PASS_REGULAR_EXPRESSION "(rank .: the sum is 6\n)(rank .: the sum is 6\n)(rank .: the sum is 6\n)")
endif()
