# Many ranks on one host, on made-up topologies.
set(internal ${PROJECT_SOURCE_DIR}/comms/src ${PROJECT_SOURCE_DIR}/comms/include)

meshcomms_test(many_ranks_test
  LABEL comms
  SOURCES many_ranks_test.cpp made_up_host.c probe.c
  LIBRARIES comms_harness transport_private ${CMAKE_DL_LIBS})
target_include_directories(many_ranks_test PRIVATE ${internal})

if(MESHCOMMS_SANITIZE)
  return()
endif()

# The shared-memory path once more, with the compiler's call before each load and store. lines.c
# takes those calls, in place of the thread sanitizer.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/comms/src/paths/shm/*.c)
add_library(traced_shm OBJECT ${sources})
target_compile_options(traced_shm PRIVATE -fsanitize=thread -U_FORTIFY_SOURCE
  $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
target_compile_definitions(traced_shm PRIVATE __SANITIZE_THREAD__=1 memcpy=traced_memcpy)
target_include_directories(traced_shm PRIVATE ${internal})
target_link_libraries(traced_shm PRIVATE transport_private)
set_target_properties(traced_shm PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(line_counter OBJECT host_steps.c lines.c rig.c made_up_host.c)
target_include_directories(line_counter PRIVATE ${internal})
target_sources(line_counter INTERFACE $<TARGET_OBJECTS:traced_shm>)
target_link_libraries(line_counter PUBLIC comms_static transport_private)
target_link_options(line_counter INTERFACE LINKER:--wrap=mc_run_exchange)
add_dependencies(line_counter traced_shm)

add_executable(count_lines count_lines.c)
target_link_libraries(count_lines PRIVATE line_counter)

meshcomms_test(lines_test LABEL comms SOURCES lines_test.cpp LIBRARIES line_counter)
