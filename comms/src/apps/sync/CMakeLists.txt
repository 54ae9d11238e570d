target_sources(comms_core PRIVATE
  leases.c manifest.c places.c publisher.c pull.c reader.c subscriber.c weights.c)
