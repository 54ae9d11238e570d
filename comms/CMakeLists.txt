add_subdirectory(src/kernels)
add_subdirectory(src/schedule)

add_library(comms_core OBJECT
  src/allocation.c
  src/audit/calls.c
  src/audit/deadlines.c
  src/audit/signatures.c
  src/audit/witnesses.c
  src/calls/arguments.c
  src/calls/collectives.c
  src/calls/describe.c
  src/calls/messages.c
  src/calls/variable.c
  src/comm.c
  src/context.c
  src/engine/background.c
  src/engine/persistent.c
  src/engine/progress.c
  src/engine/request.c
  src/engine/submit.c
  src/engine/tick.c
  src/engine/wait.c
  src/error.c
  src/host/board.c
  src/host/exchange.c
  src/host/fault.c
  src/host/host.c
  src/host/offer.c
  src/host/pipeline.c
  src/library.c
  src/mail/channel.c
  src/mail/mail.c
  src/net/arrivals.c
  src/net/executor.c
  src/net/line.c
  src/net/port.c
  src/net/stances.c
  src/net/switchboard.c
  src/roster.c
  src/setup/child.c
  src/setup/config.c
  src/setup/create.c
  src/setup/host_identity.c
  src/setup/join.c
  src/setup/meeting.c
  src/setup/meeting/follower.c
  src/setup/meeting/leader.c
  src/setup/meeting/notes.c
  src/setup/meeting/seal.c
  src/setup/processors.c
  src/setup/split.c
  src/shrink/agreement.c
  src/shrink/board_forum.c
  src/shrink/network_forum.c
  src/shrink/shrink.c
  src/signature.c
  src/store/address.c
  src/store/claims.c
  src/store/client.c
  src/store/dial.c
  src/store/hmac.c
  src/store/hydra.c
  src/store/launcher.c
  src/store/listeners.c
  src/store/server.c
  src/store/slurm.c
  src/store/store.c
  src/store/table.c
  src/store/visitor.c
  src/types.c
  src/window/transfers.c
  src/window/window.c)
add_subdirectory(src/checkpoint)
add_subdirectory(src/device)
add_subdirectory(src/observe)
add_subdirectory(src/shard)
add_subdirectory(src/sync)
target_include_directories(comms_core PRIVATE include src)
target_link_libraries(comms_core PRIVATE transport_private)
if(MESHCOMMS_SANITIZE MATCHES "thread" AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # The detector ignores fences. Ours order only atomics, so it loses nothing.
  target_compile_options(comms_core PRIVATE -Wno-tsan)
endif()

meshcomms_library(comms FILE meshcomms SYMBOLS symbols.map
  OBJECTS comms_core comms_backend comms_kernels comms_schedule)
target_link_libraries(comms PRIVATE transport)
target_link_libraries(comms_static PRIVATE transport_static)
set(required rdma-transport)
if(MESHCOMMS_WITH_NCCLX)
  target_link_libraries(comms PRIVATE ncclx)
  target_link_libraries(comms_static PRIVATE ncclx_static)
  list(APPEND required ncclx)
endif()
meshcomms_install(comms PKG_CONFIG meshcomms REQUIRES ${required}
  DESCRIPTION "Collectives and messages among processes")

add_subdirectory(tools)
