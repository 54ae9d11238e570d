target_sources(comms_core PRIVATE
  plan_compare.c team.c announce.c digest.c holders.c listing.c mover.c plan.c replicas.c reshard.c)
