/* A child that only its members create. It takes their hosts and addresses from the parent, and
 * makes no call on it. */
#include "api/calls/arguments.h"
#include "api/comm/child.h"
#include "api/comm/direct.h"
#include "leaves/util/hash.h"

#include <inttypes.h>
#include <stdio.h>

static void check_members(mc_checks *checks, const mc_comm *parent, const int *ranks, int size) {
    if (size < 1 || size > parent->size)
        mc_refuse(checks, "size %d is not from 1 to %d", size, parent->size);
    if (!ranks) {
        mc_refuse(checks, "ranks is NULL");
        return;
    }
    mc_ranks seen = {{0}};
    for (int i = 0; i < size && mc_passed(checks); i++) {
        mc_check_rank(checks, "member", ranks[i]);
        if (mc_passed(checks) && mc_ranks_has(&seen, ranks[i]))
            mc_refuse(checks, "rank %d is in the list twice", ranks[i]);
        if (mc_passed(checks))
            mc_ranks_add(&seen, ranks[i]);
    }
    if (!mc_ranks_has(&seen, parent->rank))
        mc_refuse(checks, "this rank, %d, is not in the list: only members call it", parent->rank);
}

/* The members have all created this group with this tag equally often. */
static mc_status derive_id(mc_comm *parent, const int *ranks, int size, uint64_t tag,
                           uint64_t *id) {
    uint64_t hash = mc_hash_word(mc_hash_word(parent->id, tag), (uint64_t)size), earlier;
    for (int i = 0; i < size; i++)
        hash = mc_hash_word(hash, (uint64_t)ranks[i]);
    mc_status status = mc_creator_use(&mc_whole(parent)->creator, hash, &earlier);
    *id = mc_hash_word(hash, earlier);
    return status;
}

static mc_contact contact_of(const void *parent, const mc_comm *child, int rank) {
    return mc_child_peer(parent, child, rank)->contact;
}

/* An error has no culprits, since those would be no ranks of the child. */
static mc_status await_addresses(const mc_comm *parent, const mc_direct_join *join) {
    mc_status status;
    do
        status = mc_child_addresses(parent, join->comm, rt_now() + MC_TICK_NS, join->deadline);
    while (status == MC_PENDING && !mc_direct_is_aborted(join));
    return status == MC_PENDING ? mc_direct_fail_aborted(join->comm)
                                : MC_ABOUT(status, mc_creation_str(join->comm));
}

mc_status mc_comm_create_group(mc_comm *parent, const int *ranks, int size, uint64_t tag,
                               const mc_comm_options *options, mc_comm **child) {
    mc_checks checks;
    if (!mc_check_begin(&checks, parent, "create_group", NULL))
        return checks.status;
    if (!child)
        mc_refuse(&checks, "child is NULL");
    check_members(&checks, parent, ranks, size);
    if (!mc_passed(&checks))
        return checks.status;
    mc_config config = mc_child_config(parent);
    snprintf(config.name, sizeof config.name, "%.42s/%" PRIu64, parent->name, tag);
    mc_status status = mc_config_apply(&config, options, "create_group");
    if (status != MC_OK)
        return status;

    mc_creator *creator = &mc_whole(parent)->creator;
    mc_direct_join join = {.creator = creator,
                           .aborts = creator->aborts,
                           .deadline = rt_deadline(config.timeout),
                           .contact_of = contact_of,
                           .context = parent,
                           .link = mc_measured_link(parent)};
    uint64_t id;
    status = derive_id(parent, ranks, size, tag, &id);
    if (status == MC_OK)
        status = mc_child_place(parent, &config, id, ranks, size, &join.comm);
    if (status == MC_OK) {
        join.comm->oversubscribed = parent->oversubscribed;
        join.comm->over_quota = parent->over_quota;
        status = await_addresses(parent, &join);
    }
    return mc_join_directly(&join, status, child);
}
