target_sources(comms_core PRIVATE
  decode.c encode.c history.c leases.c manifest.c panels.c patch.c places.c publisher.c pull.c
  reader.c subscriber.c weights.c)
