transport_provider(tcp link.c progress.c stream.c tcp.c)
