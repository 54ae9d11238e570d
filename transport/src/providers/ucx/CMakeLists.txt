# Only the headers: the library is opened at run time. CMAKE_PREFIX_PATH can name another UCX.
find_path(UCX_INCLUDE_DIR ucp/api/ucp_version.h DOC "UCX's headers, for the ucx provider")
if(UCX_INCLUDE_DIR)
  file(STRINGS ${UCX_INCLUDE_DIR}/ucp/api/ucp_version.h minor REGEX "define UCP_API_MINOR ")
  string(REGEX MATCH "[0-9]+" minor "${minor}")
endif()
if(NOT UCX_INCLUDE_DIR OR minor LESS 13)
  return()
endif()

target_include_directories(transport_objects SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
transport_provider(ucx fabric.c library.c link.c memory.c rdma.c stream.c ucx.c worker.c)
