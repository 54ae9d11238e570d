cmake_minimum_required(VERSION 3.18)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  include(cmake/Version.cmake)
  project(rdma-transport VERSION ${MESHCOMMS_VERSION} LANGUAGES C)
endif()
include(cmake/Common.cmake)
include(cmake/Install.cmake)

# The headers that the other meshcomms libraries may use.
add_library(transport_private INTERFACE)
target_include_directories(transport_private INTERFACE include private)

# The floors, lowest first. A folder includes headers only of those before it.
add_library(transport_objects OBJECT
  src/base/base.c src/base/clock.c src/base/counters.c src/base/descriptor.c src/base/error.c
  src/base/fork.c src/base/hmac.c src/base/local_socket.c src/base/log.c src/base/settings.c
  src/base/table.c src/base/thread.c
  src/net/address.c src/net/interfaces.c src/net/preference.c src/net/socket.c
  src/memory/alloc.c src/memory/arena.c src/memory/copy.c src/memory/memfd.c src/memory/memlock.c
  src/memory/segment.c
  src/core/address.c src/core/calls.c src/core/channel.c src/core/connection.c src/core/endpoint.c
  src/core/events.c src/core/fallback.c src/core/initiator.c src/core/input.c src/core/match.c
  src/core/output.c src/core/pool.c src/core/progress.c src/core/provider.c src/core/rdma.c
  src/core/receiver.c src/core/registry.c src/core/request.c src/core/rkey_cache.c
  src/core/sender.c src/core/service.c src/core/target.c src/core/transport.c src/core/users.c
  src/core/wire.c
  src/cm/connect.c src/cm/handshake.c src/cm/listener.c
  src/providers/providers.c)
target_include_directories(transport_objects PRIVATE src)
target_link_libraries(transport_objects PRIVATE transport_private)
target_compile_definitions(transport_objects PRIVATE MESHCOMMS_VERSION="${MESHCOMMS_VERSION}")

# A provider's CMakeLists.txt calls this with its sources, if it finds the headers that they need.
function(transport_provider name)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  string(TOUPPER ${name} capitals)
  target_sources(transport_objects PRIVATE ${ARGN})
  target_compile_definitions(transport_objects PRIVATE RT_WITH_${capitals})
endfunction()

option(MESHCOMMS_REQUIRE_PROVIDERS "Fail if a provider would be left out" OFF)
set(verbs_needs "the headers of rdma-core 35 or later (libibverbs-dev, or rdma-core-devel)")
set(ucx_needs "the headers of UCX 1.13 or later (libucx-dev, or ucx-devel)")

foreach(provider shm tcp verbs ucx)
  add_subdirectory(src/providers/${provider})
  string(TOUPPER RT_WITH_${provider} definition)
  get_target_property(definitions transport_objects COMPILE_DEFINITIONS)
  if(NOT definition IN_LIST definitions)
    set(severity WARNING)
    if(MESHCOMMS_REQUIRE_PROVIDERS)
      set(severity SEND_ERROR)
    endif()
    message(${severity} "The ${provider} provider is left out: it needs ${${provider}_needs}.")
  endif()
endforeach()

# A portable wheel is built for glibc 2.28, which has no getcpu.
include(CheckFunctionExists)
check_function_exists(getcpu MESHCOMMS_HAS_GETCPU)
if(NOT MESHCOMMS_HAS_GETCPU)
  target_compile_options(transport_objects PRIVATE
    -include ${CMAKE_CURRENT_SOURCE_DIR}/cmake/old_glibc.h)
endif()

meshcomms_library(transport FILE rdma-transport SYMBOLS src/symbols.map OBJECTS transport_objects)
meshcomms_install(transport PKG_CONFIG rdma-transport
  DESCRIPTION "Registered memory, one-sided reads and writes, and ordered messages")
