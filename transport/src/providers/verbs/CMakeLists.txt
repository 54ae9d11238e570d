return() # until it is on the message layer
# Only the header is needed, from rdma-core 35 or later: the library is opened at run time.
find_path(MESHCOMMS_VERBS_INCLUDE_DIR infiniband/verbs.h)
if(MESHCOMMS_VERBS_INCLUDE_DIR)
  file(STRINGS ${MESHCOMMS_VERBS_INCLUDE_DIR}/infiniband/verbs.h recent_enough
       REGEX ibv_is_fork_initialized)
endif()
if(NOT recent_enough)
  message(STATUS "Building without the verbs provider, which needs libibverbs-dev 35 or later")
  return()
endif()

target_include_directories(transport_objects SYSTEM PRIVATE ${MESHCOMMS_VERBS_INCLUDE_DIR})
transport_provider(verbs
  channels.c choice.c completions.c control.c endpoint.c iface.c jobs.c library.c link.c nics.c
  posting.c queue_pair.c receiver.c regions.c rkey_cache.c verbs.c wire.c)
