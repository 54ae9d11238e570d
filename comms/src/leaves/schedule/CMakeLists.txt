add_library(comms_schedule OBJECT
  binomial.c
  broadcast.c
  bruck.c
  butterfly.c
  choice.c
  cube.c
  packed.c
  pairwise.c
  pat.c
  pieces.c
  rotation.c
  probe.c
  round.c
  schedule.c
  slices.c
  vector.c
  wire_type.c)
target_include_directories(comms_schedule PUBLIC ../.. ${PROJECT_SOURCE_DIR}/comms/include)
target_link_libraries(comms_schedule PUBLIC transport_private)
