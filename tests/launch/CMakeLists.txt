add_executable(launch_rank rank.c)
target_link_libraries(launch_rank PRIVATE meshcomms::comms)

# Static, since the tests reach the bootstrap and the store's wire, which are not exported.
meshcomms_test(launch_test LABEL launch
  SOURCES admission_test.cpp host.cpp launchers_test.cpp bootstrap_test.cpp network_test.cpp
          store_test.cpp
  LIBRARIES meshcomms::comms_static transport_private GTest::gmock)
target_include_directories(launch_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)
target_compile_definitions(launch_test PRIVATE
  RANK_PATH="$<TARGET_FILE:launch_rank>" RUN_PATH="$<TARGET_FILE:meshcomms-run>")
add_dependencies(launch_test launch_rank meshcomms-run)

if(TARGET example_trainer AND MPIEXEC_EXECUTABLE)
  target_compile_definitions(launch_test PRIVATE
    TRAINER_PATH="$<TARGET_FILE:example_trainer>" MPIEXEC_PATH="${MPIEXEC_EXECUTABLE}")
  add_dependencies(launch_test example_trainer)
endif()
