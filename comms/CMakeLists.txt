add_subdirectory(src/leaves/kernels)
add_subdirectory(src/leaves/schedule)

add_library(comms_core OBJECT
  src/api/bootstrap/bootstrap.c
  src/api/bootstrap/follower.c
  src/api/bootstrap/leader.c
  src/api/bootstrap/records.c
  src/api/bootstrap/seal.c
  src/api/calls/allocation.c
  src/api/calls/arguments.c
  src/api/calls/attach.c
  src/api/calls/collectives.c
  src/api/calls/describe.c
  src/api/calls/device.c
  src/api/calls/device_memory.c
  src/api/calls/library.c
  src/api/calls/messages.c
  src/api/calls/persistent.c
  src/api/calls/pool.c
  src/api/calls/variable.c
  src/api/calls/windows.c
  src/api/comm/child.c
  src/api/comm/comm.c
  src/api/comm/context.c
  src/api/comm/create.c
  src/api/comm/creator.c
  src/api/comm/direct.c
  src/api/comm/extend.c
  src/api/comm/group.c
  src/api/comm/handle.c
  src/api/comm/join.c
  src/api/comm/processors.c
  src/api/comm/rank_info.c
  src/api/comm/split.c
  src/api/shrink/over_shm.c
  src/api/shrink/over_net.c
  src/api/shrink/shrink.c
  src/api/trace/counters.c
  src/api/trace/dump.c
  src/api/trace/hooks.c
  src/api/trace/nan_check.c
  src/api/trace/observer.c
  src/api/trace/snapshot.c
  src/api/trace/watcher.c
  src/core/background.c
  src/core/comm.c
  src/core/fault.c
  src/core/process.c
  src/core/progress.c
  src/core/recorder.c
  src/core/request.c
  src/core/submit.c
  src/core/tick.c
  src/core/wait.c
  src/core/waits.c
  src/core/wake.c
  src/leaves/agreement/agreement.c
  src/leaves/config/config.c
  src/leaves/gpu/place.c
  src/leaves/gpu/stage.c
  src/leaves/gpu/verdict.c
  src/leaves/memory/ranges.c
  src/leaves/memory/registration.c
  src/leaves/sharding/box.c
  src/leaves/sharding/mesh.c
  src/leaves/sharding/sharding.c
  src/leaves/sharding/tiles.c
  src/leaves/sharding/views.c
  src/leaves/store/address.c
  src/leaves/store/claims.c
  src/leaves/store/client.c
  src/leaves/store/connect.c
  src/leaves/store/hydra.c
  src/leaves/store/launcher.c
  src/leaves/store/listeners.c
  src/leaves/store/server.c
  src/leaves/store/server_conn.c
  src/leaves/store/slurm.c
  src/leaves/store/store.c
  src/leaves/store/table.c
  src/leaves/topology/cpu_quota.c
  src/leaves/topology/host_identity.c
  src/leaves/topology/host_map.c
  src/leaves/topology/location.c
  src/leaves/topology/strided.c
  src/leaves/topology/topology.c
  src/leaves/types/cast.c
  src/leaves/types/elements.c
  src/leaves/types/signature.c
  src/leaves/types/types.c
  src/leaves/util/error.c
  src/leaves/util/seal.c
  src/ops/coll/coll.c
  src/ops/diagnose/collectives.c
  src/ops/diagnose/deadlines.c
  src/ops/diagnose/signatures.c
  src/ops/diagnose/peers.c
  src/ops/p2p/batch.c
  src/ops/p2p/fifo.c
  src/ops/p2p/match.c
  src/ops/p2p/p2p.c
  src/ops/window/window.c
  src/paths/net/directory.c
  src/paths/net/executor.c
  src/paths/net/hazards.c
  src/paths/net/step.c
  src/paths/net/port.c
  src/paths/net/agreement.c
  src/paths/net/worker.c
  src/paths/shm/layout.c
  src/paths/shm/counts.c
  src/paths/shm/exchange.c
  src/paths/shm/groups.c
  src/paths/shm/lockstep.c
  src/paths/shm/tree.c
  src/paths/shm/shm.c
  src/paths/shm/source.c
  src/paths/shm/pipeline.c)
add_subdirectory(src/apps/checkpoint)
add_subdirectory(src/ops/device)
add_subdirectory(src/apps/shard)
add_subdirectory(src/apps/sync)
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
