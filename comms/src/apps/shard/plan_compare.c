/* Names the first array in which the ranks' plans differ. */
#include "apps/shard/team.h"
#include "leaves/util/hash.h"

#include <string.h>

static mc_status share(const mc_team *team, int root, void *bytes, size_t count) {
    mc_call call = {.size = sizeof call, .timeout = team->timeout};
    return mc_broadcast(team->comm, bytes, bytes, count, MC_UINT8, root, &call);
}

typedef struct digest {
    bool exists;
    mc_type type;
    int dimensions;
    size_t shape[MC_MAX_DIMENSIONS];
    uint64_t name, from, to;
    mc_strbuf str;
} digest;

static void digest_array(const mc_plan *plan, size_t index, digest *made) {
    if (index >= plan->count)
        return;
    const mc_planned *array = &plan->arrays[index];
    made->exists = true;
    made->type = array->type;
    made->dimensions = array->from->dimensions;
    memcpy(made->shape, array->from->shape, sizeof made->shape);
    made->name = mc_hash_text(MC_HASH_START, array->name);
    made->from = array->from->hash;
    made->to = array->to->hash;
    made->str = mc_array_str(array->name, index);
}

/* Describes the first property in which `own` differs from `other`, or gives "". */
static mc_strbuf difference(const digest *own, const digest *other) {
    if (own->exists != other->exists || own->name != other->name)
        return own->exists ? own->str : mc_format("no more arrays");
    if (own->dimensions != other->dimensions ||
        memcmp(own->shape, other->shape, sizeof own->shape) != 0)
        return mc_format("shape %s", mc_shape_str(own->dimensions, own->shape).text);
    if (own->type != other->type)
        return mc_format("type %s", mc_type_name(own->type));
    if (own->from != other->from)
        return mc_format("source sharding %08x", (unsigned)own->from);
    if (own->to != other->to)
        return mc_format("target sharding %08x", (unsigned)own->to);
    return (mc_strbuf){""};
}

static mc_status raise_difference(const mc_team *team, const mc_dissent *dissent, const digest *odd,
                                  const digest *usual) {
    return mc_fail_on_dissent(
        team, dissent,
        "the ranks disagree on %s: rank %d has %s, rank %d has %s (the minority is %s)",
        (usual->exists ? usual : odd)->str.text, dissent->odd, difference(odd, usual).text,
        dissent->usual, difference(usual, odd).text, mc_ranks_str(&dissent->minority).text);
}

static __attribute__((cold, noinline)) mc_status
name_difference(const mc_team *team, const mc_plan *plan, const mc_dissent *dissent) {
    enum {
        AT_A_TIME = 16
    };
    for (size_t first = 0;; first += AT_A_TIME) {
        digest odd[AT_A_TIME], usual[AT_A_TIME];
        memset(odd, 0, sizeof odd);
        for (size_t i = 0; i < AT_A_TIME; i++)
            digest_array(plan, first + i, &odd[i]);
        memcpy(usual, odd, sizeof usual);
        mc_status status = share(team, dissent->odd, odd, sizeof odd);
        if (status == MC_OK)
            status = share(team, dissent->usual, usual, sizeof usual);
        if (status != MC_OK)
            return status;
        for (size_t i = 0; i < AT_A_TIME; i++)
            if (!usual[i].exists || difference(&odd[i], &usual[i]).text[0])
                return raise_difference(team, dissent, &odd[i], &usual[i]);
    }
}

mc_status mc_compare_plans(const mc_team *team, const mc_plan *plan) {
    mc_dissent dissent = mc_find_dissent(team->votes, team->size, MC_VOTE_HASH);
    return dissent.odd < 0 ? MC_OK : name_difference(team, plan, &dissent);
}
