transport_provider(tcp
  connect.c initiator.c input.c link.c mailbox.c output.c progress.c sender.c target.c
  tcp.c wire.c)
