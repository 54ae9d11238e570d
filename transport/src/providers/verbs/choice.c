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

/* 0 for an entry that will not do. An empty one may keep its subnet prefix. */
static int score_of(const verbs_gid *gid) {
    static const uint8_t zeros[8];
    bool has_no_prefix = memcmp(gid->raw, zeros, 8) == 0 || is_link_local(gid->raw);
    if (memcmp(gid->raw + 8, zeros, 8) == 0 && (has_no_prefix || gid->fabric == VERBS_INFINIBAND))
        return 0;
    if (gid->fabric == VERBS_INFINIBAND)
        return 1;
    if (gid->is_foreign)
        return is_link_local(gid->raw) && !is_ipv4(gid->raw) ? 1 + (gid->fabric == VERBS_ROCE_V2)
                                                             : 0;
    int reach = is_link_local(gid->raw) ? 3 : is_ipv4(gid->raw) ? 5 : 4;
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

bool rt_verbs_can_talk(const verbs_port *one, const verbs_port *other) {
    return one->fabric == other->fabric &&
           (one->fabric != VERBS_ROCE_V2 || is_ipv4(one->gid) == is_ipv4(other->gid));
}

static unsigned depth_of(const char *path) {
    unsigned depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

unsigned rt_verbs_pci_distance(const char *one, const char *other) {
    const unsigned root_depth = depth_of("/sys/devices/pci0000:00"), between_roots = 32;
    size_t shared = 0;
    for (size_t at = 0; one[at] && one[at] == other[at]; at++)
        shared = one[at] == '/' ? at : shared;
    unsigned hops = depth_of(one + shared) + depth_of(other + shared);
    return depth_of(one) - depth_of(one + shared) < root_depth ? between_roots : hops;
}

verbs_rail rt_verbs_rail(const verbs_ports *local, unsigned nic, const verbs_ports *remote,
                         unsigned partner) {
    uint32_t own = local->at[nic].speed, other = remote->at[partner].speed;
    return (verbs_rail){nic, partner, own < other ? own : other};
}

/* The NIC of `others` that suits `port` best, or -1. */
static int partner_for(const verbs_port *port, const verbs_ports *others,
                       const unsigned uses[VERBS_MAX_NICS]) {
    int best = -1;
    unsigned least = UINT_MAX;
    VERBS_EACH_NIC(nic, others->nics) {
        const verbs_port *other = &others->at[nic];
        unsigned cost = !rt_verbs_same_subnet(port, other) << 10 |
                        (other->speed < port->speed) << 9 |
                        (other->position != port->position) << 8 | uses[nic];
        if (rt_verbs_can_talk(port, other) && cost < least) {
            least = cost;
            best = (int)nic;
        }
    }
    return best;
}

static unsigned best_of(verbs_nic_set nics, const verbs_ports *ports,
                        const uint8_t distance[VERBS_MAX_NICS], unsigned local_rank) {
    unsigned equals[VERBS_MAX_NICS] = {0}, count = 0;
    int64_t best = INT64_MIN;
    VERBS_EACH_NIC(nic, nics) {
        int64_t merit = (int64_t)ports->at[nic].speed * (UINT8_MAX + 1) - distance[nic];
        count = merit > best ? 0 : count;
        best = merit > best ? merit : best;
        if (merit == best)
            equals[count++] = nic;
    }
    return equals[count > 0 ? local_rank % count : 0];
}

size_t rt_verbs_choose_rails(const verbs_ports *local, const verbs_ports *remote,
                             const uint8_t distance[VERBS_MAX_NICS], unsigned local_rank,
                             verbs_rail rails[VERBS_MAX_RAILS]) {
    unsigned local_uses[VERBS_MAX_NICS] = {0}, remote_uses[VERBS_MAX_NICS] = {0};
    verbs_rail spares[VERBS_MAX_NICS]; /* whose twin is down, so that the pair may not connect */
    size_t count = 0, spare_count = 0;
    for (verbs_nic_set left = local->nics; left && count < VERBS_MAX_RAILS;) {
        unsigned nic = best_of(left, local, distance, local_rank);
        left &= ~(1U << nic);
        int partner = partner_for(&local->at[nic], remote, remote_uses);
        if (partner < 0)
            continue;
        verbs_rail rail = rt_verbs_rail(local, nic, remote, (unsigned)partner);
        if (remote->at[partner].position == local->at[nic].position)
            rails[count++] = rail;
        else
            spares[spare_count++] = rail;
        local_uses[nic]++;
        remote_uses[partner]++;
    }
    for (size_t i = 0; i < spare_count && count < VERBS_MAX_RAILS; i++)
        rails[count++] = spares[i];
    VERBS_EACH_NIC(nic, remote->nics) {
        int partner = partner_for(&remote->at[nic], local, local_uses);
        if (remote_uses[nic] > 0 || partner < 0 || count == VERBS_MAX_RAILS)
            continue;
        rails[count++] = rt_verbs_rail(local, (unsigned)partner, remote, nic);
        local_uses[partner]++;
    }
    /* A stable sort by speed, since a partner may be slower than our NIC. */
    for (size_t i = 1; i < count; i++) {
        for (size_t at = i; at > 0 && rails[at].speed > rails[at - 1].speed; at--) {
            verbs_rail faster = rails[at];
            rails[at] = rails[at - 1];
            rails[at - 1] = faster;
        }
    }
    return count;
}

static bool is_better(const verbs_candidate *one, const verbs_candidate *other, size_t bytes) {
    uint64_t time = (one->load + bytes) * other->speed;
    uint64_t other_time = (other->load + bytes) * one->speed;
    if (time != other_time)
        return time < other_time;
    return one->carried != other->carried ? one->carried < other->carried
                                          : one->queued < other->queued;
}

int rt_verbs_choose_qp(const verbs_candidate *candidates, size_t count, size_t bytes) {
    unsigned tier = UINT_MAX;
    for (size_t i = 0; i < count; i++)
        tier = candidates[i].tier < tier ? candidates[i].tier : tier;
    const verbs_candidate *best = NULL;
    for (const verbs_candidate *next = candidates; next < candidates + count; next++)
        if (next->has_room && next->tier == tier && (!best || is_better(next, best, bytes)))
            best = next;
    return best ? (int)(best - candidates) : -1;
}

static size_t clamp(uint64_t value, size_t least, size_t most) {
    return value < least ? least : value > most ? most : (size_t)value;
}

verbs_budget rt_verbs_plan_budget(uint64_t memlock_bytes, unsigned nic_count) {
    uint64_t share = memlock_bytes / 4 / nic_count;
    size_t bytes = (size_t)1 << (63 - __builtin_clzll(clamp(share, 16 << 10, 4 << 20)));
    size_t frame_bytes = clamp(bytes / 64, VERBS_MIN_FRAME_BYTES, VERBS_MAX_FRAME_BYTES);
    size_t block_bytes = clamp(bytes / 16, 0, 64 << 10);
    return (verbs_budget){frame_bytes, bytes / 4 / frame_bytes, block_bytes,
                          bytes / 2 / block_bytes, clamp(share, 0, 8 << 20)};
}

uint32_t rt_verbs_window(size_t frames, size_t senders) {
    size_t share = frames / (senders > 0 ? senders : 1);
    return (uint32_t)clamp(share, 2 + VERBS_CREDIT_FRAMES, VERBS_MAX_WINDOW + VERBS_CREDIT_FRAMES) -
           VERBS_CREDIT_FRAMES;
}
