target_sources(comms_core PRIVATE
  counters.c
  dump.c
  hooks.c
  nan_check.c
  observer.c
  snapshot.c
  waits.c
  watcher.c)
