transport_provider(tcp link.c progress.c stream.c stripes.c tcp.c)
