transport_provider(tcp
  connect.c initiator.c input.c link.c output.c progress.c receiver.c sender.c target.c tcp.c
  wire.c)
