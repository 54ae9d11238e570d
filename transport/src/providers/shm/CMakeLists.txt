transport_provider(shm
  attach.c client.c direct.c directory.c listener.c process_vm.c shm.c stream.c wire.c)
