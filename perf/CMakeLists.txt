# Flags, sizes and closing lines. It uses no meshcomms library, so any benchmark can link it.
add_library(perf_common STATIC common/flags.c common/outcome.c common/sweep.c)

add_library(perf_driver OBJECT
  driver/bench.c driver/check.c driver/collective.c driver/device.c driver/groups.c driver/main.c
  driver/member.c driver/options.c driver/rank.c driver/record.c driver/spread.c driver/table.c
  driver/types.c driver/values.c)
target_link_libraries(perf_driver
  PUBLIC perf_common meshcomms::comms Threads::Threads m meshcomms::ncclx
  PRIVATE ncclx_private transport_private)

add_custom_target(perf_binaries)
foreach(name all_gather all_reduce alltoall alltoallv broadcast gather hypercube reduce
             reduce_scatter reshard scatter sendrecv window)
  add_executable(${name}_perf collectives/${name}.c)
  target_link_libraries(${name}_perf PRIVATE perf_driver)
  add_dependencies(perf_binaries ${name}_perf)
  install(TARGETS ${name}_perf)
endforeach()

add_executable(transport_perf
  transport/buffer.c transport/main.c transport/options.c transport/pair.c transport/trial.c)
target_link_libraries(transport_perf PRIVATE perf_common meshcomms::transport)
add_dependencies(perf_binaries transport_perf)
install(TARGETS transport_perf)

add_subdirectory(ncclx)
add_subdirectory(race_rank EXCLUDE_FROM_ALL) # perf/compare builds it
