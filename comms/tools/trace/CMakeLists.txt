# The archive first, so that the tool runs on machines without jansson.
find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY NAMES libjansson.a jansson)
if(NOT JANSSON_INCLUDE_DIR OR NOT JANSSON_LIBRARY)
  message(STATUS "meshcomms-trace is left out: it needs jansson (libjansson-dev)")
  return()
endif()

add_executable(meshcomms-trace
  difference.c dump.c holdup.c job.c main.c straggler.c text.c timeline.c verdict.c)
target_compile_definitions(meshcomms-trace PRIVATE MESHCOMMS_VERSION="${PROJECT_VERSION}"
                           PROGRAM="meshcomms-trace")
# It needs the header's limits and <rt/text.h>, and none of the library's code.
target_include_directories(meshcomms-trace PRIVATE ../../include ${JANSSON_INCLUDE_DIR})
target_link_libraries(meshcomms-trace PRIVATE transport_private ${JANSSON_LIBRARY} m)
install(TARGETS meshcomms-trace)
