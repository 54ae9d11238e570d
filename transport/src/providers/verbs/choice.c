#include "choice.h"

#include <limits.h>
#include <string.h>

static bool is_ipv4(const uint8_t gid[16]) {
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    return memcmp(gid, mapped, sizeof mapped) == 0;
}

static bool is_link_local(const uint8_t gid[16]) {
    if (is_ipv4(gid))
        return gid[12] == 169 && gid[13] == 254;
    return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

/* 0 for an empty entry, which may keep its subnet prefix. */
static int score_of(const verbs_gid *gid) {
    static const uint8_t zeros[8];
    bool has_no_prefix = memcmp(gid->raw, zeros, 8) == 0 || is_link_local(gid->raw);
    if (memcmp(gid->raw + 8, zeros, 8) == 0 && (has_no_prefix || gid->fabric == VERBS_INFINIBAND))
        return 0;
    if (gid->fabric == VERBS_INFINIBAND)
        return 1;
    int reach = is_link_local(gid->raw) ? 1 : is_ipv4(gid->raw) ? 3 : 2;
    return gid->fabric == VERBS_ROCE_V2 ? 3 + reach : reach;
}

const verbs_gid *rt_verbs_choose_gid(const verbs_gid *table, size_t count) {
    const verbs_gid *best = NULL;
    int best_score = 0;
    for (size_t i = 0; i < count; i++) {
        int score = score_of(&table[i]);
        if (score > best_score || (best && score == best_score && table[i].index < best->index)) {
            best = &table[i];
            best_score = score;
        }
    }
    return best;
}

bool rt_verbs_same_subnet(const verbs_port *one, const verbs_port *other) {
    return memcmp(one->gid, other->gid, is_ipv4(one->gid) ? 15 : 8) == 0;
}

static bool can_talk(const verbs_port *one, const verbs_port *other) {
    return one->fabric == other->fabric &&
           (one->fabric != VERBS_ROCE_V2 || is_ipv4(one->gid) == is_ipv4(other->gid));
}

static unsigned position_in(verbs_nic_set nics, unsigned nic) {
    return (unsigned)__builtin_popcount(nics & ((1U << nic) - 1));
}

/* The NIC of `others` that suits `nic` of `own` best, or -1. */
static int partner_for(const verbs_ports *own, unsigned nic, const verbs_ports *others,
                       const unsigned uses[VERBS_MAX_NICS]) {
    int best = -1;
    unsigned least = UINT_MAX;
    VERBS_EACH_NIC(other, others->nics) {
        if (!can_talk(&own->at[nic], &others->at[other]))
            continue;
        unsigned cost = !rt_verbs_same_subnet(&own->at[nic], &others->at[other]) << 16 |
                        uses[other] << 1 |
                        (position_in(others->nics, other) != position_in(own->nics, nic));
        if (cost < least) {
            least = cost;
            best = (int)other;
        }
    }
    return best;
}

static unsigned nearest_of(verbs_nic_set nics, const uint8_t distance[VERBS_MAX_NICS]) {
    unsigned nearest = (unsigned)__builtin_ctz(nics);
    VERBS_EACH_NIC(nic, nics) {
        nearest = distance[nic] < distance[nearest] ? nic : nearest;
    }
    return nearest;
}

size_t rt_verbs_choose_rails(const verbs_ports *local, const verbs_ports *remote,
                             const uint8_t distance[VERBS_MAX_NICS],
                             verbs_rail rails[VERBS_MAX_RAILS]) {
    unsigned local_uses[VERBS_MAX_NICS] = {0}, remote_uses[VERBS_MAX_NICS] = {0};
    size_t count = 0;
    for (verbs_nic_set left = local->nics; left && count < VERBS_MAX_RAILS;) {
        unsigned nic = nearest_of(left, distance);
        left &= ~(1U << nic);
        int partner = partner_for(local, nic, remote, remote_uses);
        if (partner < 0)
            continue;
        rails[count++] = (verbs_rail){nic, (unsigned)partner};
        local_uses[nic]++;
        remote_uses[partner]++;
    }
    VERBS_EACH_NIC(nic, remote->nics) {
        int partner = partner_for(remote, nic, local, local_uses);
        if (remote_uses[nic] > 0 || partner < 0 || count == VERBS_MAX_RAILS)
            continue;
        rails[count++] = (verbs_rail){(unsigned)partner, nic};
        local_uses[partner]++;
    }
    return count;
}

int rt_verbs_choose_channel(const verbs_candidate *candidates, size_t count, bool spread) {
    unsigned nearest = UINT_MAX;
    for (size_t i = 0; i < count; i++)
        nearest = candidates[i].distance < nearest ? candidates[i].distance : nearest;
    const verbs_candidate *best = NULL;
    for (const verbs_candidate *next = candidates; next < candidates + count; next++) {
        if (!next->has_room || (!spread && next->distance > nearest))
            continue;
        if (!best || next->load < best->load ||
            (next->load == best->load && next->distance < best->distance))
            best = next;
    }
    return best ? (int)(best - candidates) : -1;
}
