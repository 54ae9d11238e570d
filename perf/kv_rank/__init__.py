"""A rank of the race kv_cache. Rank 0 makes the transfers, and rank 1 is their target."""
