# The programs behind perf/compare. It links race_loop into each MPI's contestant too.
add_library(race_loop STATIC main.c turn.c pattern.c fail.c)
add_executable(race_bare backend_bare.c library.c)
target_link_libraries(race_bare PRIVATE race_loop meshcomms::comms)
target_compile_options(race_bare PRIVATE -O3)
add_executable(race_rank backend_meshcomms.c library.c)
target_link_libraries(race_rank PRIVATE race_loop meshcomms::comms)
add_executable(race_footprint footprint.c fail.c usage.c)
target_link_libraries(race_footprint PRIVATE meshcomms::comms)
add_executable(race_startup startup.c fail.c usage.c)
target_link_libraries(race_startup PRIVATE meshcomms::comms)
add_executable(race_shards shards.c fail.c usage.c)
target_link_libraries(race_shards PRIVATE meshcomms::comms m)
add_executable(race_traffic traffic.c fail.c)
target_link_libraries(race_traffic PRIVATE meshcomms::comms)
add_executable(race_links links.c fail.c usage.c)
target_link_libraries(race_links PRIVATE meshcomms::comms)
# One target for all the races.
add_dependencies(race_rank race_bare race_startup race_shards race_traffic race_links)
set_target_properties(race_loop race_bare race_rank race_footprint race_startup race_shards
  race_traffic race_links PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/races
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/races)
