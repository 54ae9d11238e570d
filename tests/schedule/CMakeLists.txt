# Only the schedules and what they rest on: no communicator, and no transport.
add_library(schedule_calls OBJECT call.cpp scaling.cpp
  ${PROJECT_SOURCE_DIR}/comms/src/leaves/topology/topology.c
  ${PROJECT_SOURCE_DIR}/comms/src/leaves/types/types.c)
target_link_libraries(schedule_calls PUBLIC comms_schedule)

# The proofs spend their time here, so it is optimised in every build type.
add_library(schedule_checker OBJECT buffers.cpp checker.cpp promise.cpp symbols.cpp)
target_link_libraries(schedule_checker PUBLIC schedule_calls)
target_compile_options(schedule_calls PRIVATE -O2 -g1)
target_compile_options(schedule_checker PRIVATE -O2 -g1)

meshcomms_test(schedule_test LABEL schedule
  SOURCES cost_test.cpp faults_test.cpp proof_test.cpp wire_type_test.cpp ../kernels/reference.cpp
  LIBRARIES schedule_checker schedule_calls comms_schedule comms_kernels)
target_compile_definitions(schedule_test PRIVATE
  SCALING_PAGE="${PROJECT_SOURCE_DIR}/docs/scaling.md")

add_executable(print_scaling print_scaling.cpp)
target_link_libraries(print_scaling PRIVATE schedule_calls comms_schedule)
