add_library(perf_faults MODULE faults.c)
target_link_libraries(perf_faults PRIVATE meshcomms::comms ${CMAKE_DL_LIBS})
set_target_properties(perf_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_library(perf_transport_faults MODULE transport_faults.c)
target_link_libraries(perf_transport_faults PRIVATE meshcomms::transport ${CMAKE_DL_LIBS})
set_target_properties(perf_transport_faults PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

meshcomms_test(transport_perf_test LABEL perf
  SOURCES transport_test.cpp LIBRARIES GTest::gmock)
target_compile_definitions(transport_perf_test PRIVATE
  BIN_PATH="${PROJECT_BINARY_DIR}/bin" TRANSPORT_FAULTS_PATH="$<TARGET_FILE:perf_transport_faults>"
  FAULTS_PATH=TRANSPORT_FAULTS_PATH)
add_dependencies(transport_perf_test meshcomms-run transport_perf perf_transport_faults)

meshcomms_test(perf_test LABEL perf
  SOURCES collectives_test.cpp driver_test.cpp
  LIBRARIES GTest::gmock)
target_compile_definitions(perf_test PRIVATE
  BIN_PATH="${PROJECT_BINARY_DIR}/bin" FAULTS_PATH="$<TARGET_FILE:perf_faults>")
add_dependencies(perf_test meshcomms-run perf_binaries perf_faults race_footprint race_rank)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  set(environment
    PERF_TEST_BUILD=${PROJECT_BINARY_DIR} PERF_TEST_FAULTS=$<TARGET_FILE:perf_faults>
    PYTHONPATH=${PROJECT_SOURCE_DIR}/perf PYTHONDONTWRITEBYTECODE=1)
  set(python Python3::Interpreter)
  if(MESHCOMMS_BUILD_PYTHON)
    set(python ${Python_EXECUTABLE}) # which can also draw
  endif()
  foreach(name compare json)
    add_test(NAME Perf.${name}_test
             COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
    set_tests_properties(Perf.${name}_test PROPERTIES
      LABELS perf TIMEOUT 600 ENVIRONMENT "${environment}")
  endforeach()

  get_target_property(providers transport_objects COMPILE_DEFINITIONS)
  if(RT_WITH_VERBS IN_LIST providers)
    add_test(NAME Perf.rdma_test COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/rdma_test.py)
    set_tests_properties(Perf.rdma_test PROPERTIES
      LABELS guest PROCESSORS 2 TIMEOUT 700 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
  endif()

  # Its ranks are bound to cores, where each call of thousands would wait for another test's turn.
  set_tests_properties(Perf.compare_test PROPERTIES RUN_SERIAL ON)

  if(MESHCOMMS_BUILD_PYTHON)
    find_package(Python REQUIRED COMPONENTS Interpreter)
    add_test(NAME Perf.torch_test
             COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/torch_test.py)
    set_tests_properties(Perf.torch_test PROPERTIES
      LABELS perf TIMEOUT 900 FIXTURES_REQUIRED torch_backend
      ENVIRONMENT "${environment};XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache")
  endif()
endif()
