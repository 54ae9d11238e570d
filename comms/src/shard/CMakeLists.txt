target_sources(comms_core PRIVATE
  agree.c announce.c box.c digest.c holders.c listing.c mesh.c mover.c plan.c replicas.c reshard.c sharding.c
  tiles.c views.c)
