transport_provider(tcp coalesce.c link.c progress.c stream.c stripes.c tcp.c)
