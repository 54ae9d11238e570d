option(MESHCOMMS_WITH_NCCLX "Let comms use device memory, through ncclx" ON)

target_sources(comms_core PRIVATE parent.c progress.c signature_check.c submit.c watchdog.c)

# Apart, so that a test can link the rest of comms with the other one.
if(MESHCOMMS_WITH_NCCLX)
  add_library(comms_backend OBJECT ../../leaves/gpu/backend_ncclx.c launch.c nccl_backend.c)
  target_link_libraries(comms_backend PRIVATE ncclx_private)
else()
  message(NOTICE "comms is built without ncclx, and will refuse device memory.")
  add_library(comms_backend OBJECT ../../leaves/gpu/backend_absent.c nccl_absent.c)
endif()
target_include_directories(comms_backend PRIVATE ../../../include ../..)
target_link_libraries(comms_backend PRIVATE transport_private)
