add_library(shard_arrays OBJECT arrays.cpp)
target_include_directories(shard_arrays PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(shard_arrays PRIVATE comms_harness)
target_compile_options(shard_arrays PRIVATE -O1 -g1)

# Black-box tests of sharding.h, weight_sync.h and extend.h.
meshcomms_test(shard_test
  LABEL comms
  SOURCES $<TARGET_OBJECTS:shard_arrays> delta_test.cpp extend_test.cpp plan_test.cpp reshard_test.cpp
    sync_test.cpp
  LIBRARIES comms_harness)
target_include_directories(shard_test PRIVATE ${PROJECT_SOURCE_DIR}/comms/src)

comms_selection(tcp.shards TARGET shard_test HOSTS tcp LABEL hosts CASES Reshard.* Sync.* Delta.*)
comms_selection(two_hosts.shards TARGET shard_test HOSTS 2 LABEL hosts CASES Reshard.*)

set(sample Reshard.MovesEachByteThatARankLacksOnce Reshard.RandomPairs* Sync.EachServer* Sync.Random*)
comms_selection(ucx.shards TARGET shard_test HOSTS ucx LABEL hosts CASES ${sample}
  Delta.TwoPercent*)

get_target_property(providers transport_objects COMPILE_DEFINITIONS)
if(RT_WITH_VERBS IN_LIST providers)
  list(JOIN sample : filter)
  # A boot costs more than the cases, so the one for device shards runs first in the same guest.
  if(MESHCOMMS_WITH_NCCLX)
    set(first sh ${PROJECT_SOURCE_DIR}/tests/device/over_verbs.sh $<TARGET_FILE:device_test>
              $<TARGET_FILE:standin_2_28>)
  endif()
  meshcomms_guest_test(verbs.shards TARGET shard_test FILTER ${filter}
    ENVIRONMENT MC_TEST_HOSTS=verbs ${first})
endif()
