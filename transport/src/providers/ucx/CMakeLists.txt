return() # until it is on the message layer
# Only the headers: the library is opened at run time. CMAKE_PREFIX_PATH can name another UCX.
find_path(UCX_INCLUDE_DIR ucp/api/ucp_version.h DOC "UCX's headers, for the ucx provider")
if(UCX_INCLUDE_DIR)
  file(STRINGS ${UCX_INCLUDE_DIR}/ucp/api/ucp_version.h minor REGEX "define UCP_API_MINOR ")
  string(REGEX MATCH "[0-9]+" minor "${minor}")
endif()
if(NOT UCX_INCLUDE_DIR OR minor LESS 13)
  message(STATUS "No ucx provider: it needs the headers of UCX 1.13 or later (libucx-dev)")
  return()
endif()

target_include_directories(transport_objects SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
transport_provider(ucx
  endpoint.c library.c link.c memory.c passive.c receiver.c relay.c rkey_cache.c sender.c
  transfers.c ucx.c wireup.c)
