#include "api/bootstrap/records.h"

#include <string.h>

mc_status mc_bootstrap_round(mc_bootstrap *bootstrap, mc_status own, const void *info, size_t bytes,
                             const mc_delivery *delivery, mc_reply *reply, mc_shared_table *table) {
    if (reply)
        reply->bytes = 0;
    *table = (mc_shared_table){0};
    if (own == MC_OK && bytes > MC_MAX_PEER_INFO_BYTES)
        own = mc_fail(MC_SYSTEM_ERROR, "its peer info has %zu bytes, but may have at most %d",
                      bytes, MC_MAX_PEER_INFO_BYTES);
    if (own != MC_OK && bootstrap->size == 1)
        return own;
    if (own != MC_OK) {
        info = rt_last_error();
        bytes = strlen(info);
    }
    mc_peer_info record = {.status = own, .bytes = (uint32_t)bytes};
    if (bytes)
        memcpy(record.body, info, bytes);
    mc_status status = mc_from_transport(rt_random(&record.nonce, sizeof record.nonce));
    record.nonce = mc_peer_info_nonce(bootstrap, record.nonce);
    if (own == MC_OK)
        mc_peer_info_seal(bootstrap, record.nonce, record.body, &record.bytes);
    if (status == MC_OK)
        status = bootstrap->rank == 0
                     ? mc_bootstrap_lead(bootstrap, &record, delivery, reply, table)
                     : mc_bootstrap_follow(bootstrap, &record, reply, table);
    bootstrap->round++;
    if (own == MC_OK)
        return status;
    /* This rank reports its own failure, whatever else went wrong in the round. */
    return mc_bootstrap_blame(bootstrap, own, bootstrap->rank, "rank %d failed: %.*s",
                              bootstrap->rank, (int)record.bytes, record.body);
}
