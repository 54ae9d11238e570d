# Only the header is needed, from rdma-core 35 or later: the library is opened at run time.
find_path(MESHCOMMS_VERBS_INCLUDE_DIR infiniband/verbs.h)
if(MESHCOMMS_VERBS_INCLUDE_DIR)
  file(STRINGS ${MESHCOMMS_VERBS_INCLUDE_DIR}/infiniband/verbs.h recent_enough
       REGEX ibv_is_fork_initialized)
endif()
if(NOT recent_enough)
  return()
endif()

target_include_directories(transport_objects SYSTEM PRIVATE ${MESHCOMMS_VERBS_INCLUDE_DIR})
transport_provider(verbs
  choice.c control.c iface.c library.c link.c lookup.c nics.c queue_pair.c rails.c regions.c stream.c
  verbs.c wire.c work.c)
