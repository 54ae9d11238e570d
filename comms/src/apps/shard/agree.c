#include "apps/shard/agree.h"

#include "api/calls/describe.h"
#include "leaves/util/hash.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mc_strbuf mc_poll_str(const mc_poll *poll) {
    return mc_format("%s on \"%s\"", mc_kind_name(poll->kind), poll->comm->host.name);
}

mc_status mc_blame_self(const mc_poll *poll, mc_status status, const char *subject) {
    if (status == MC_OK)
        return MC_OK;
    mc_ranks self = mc_ranks_of(poll->comm->rank);
    mc_error error;
    mc_error_set(&error, status, &self, "%s: rank %d: %s%s%s", mc_poll_str(poll).text,
                 poll->comm->rank, subject ? subject : "", subject ? ": " : "", rt_last_error());
    return mc_raise(&error);
}

static mc_status share(const mc_poll *poll, int root, void *bytes, size_t count) {
    mc_call call = {.size = sizeof call, .timeout = poll->timeout};
    return mc_broadcast(poll->comm, bytes, bytes, count, MC_UINT8, root, &call);
}

static __attribute__((noinline)) mc_status poll_with(mc_poll *poll, const mc_vote *own,
                                                     mc_error *error) {
    mc_comm *comm = poll->comm;
    if (!poll->votes)
        poll->votes = calloc((size_t)comm->size, sizeof *poll->votes);
    if (!poll->votes)
        return mc_comm_drop_out(comm, mc_fail(MC_OUT_OF_MEMORY, "out of memory"),
                                mc_kind_name(poll->kind));
    mc_status status =
        mc_gather_for(poll->kind, comm, own, poll->votes, sizeof *own, poll->timeout);
    for (int rank = 0; rank < comm->size && status == MC_OK; rank++) {
        if (poll->votes[rank].status == MC_OK)
            continue;
        status = share(poll, rank, error, sizeof *error);
        return status == MC_OK ? mc_raise(error) : status;
    }
    return status;
}

mc_status mc_poll_ranks(mc_poll *poll, mc_vote own) {
    mc_error error = {0};
    if (own.status != MC_OK)
        mc_error_recall(&error, (mc_status)own.status);
    return poll_with(poll, &own, &error);
}

static uint64_t field_of(const mc_vote *vote, bool is_plan) {
    return is_plan ? vote->plan : vote->values[0];
}

/* Boyer and Moore's vote, which finds the majority if there is one. A tie goes to the earlier. */
static mc_dissent find_dissent(const mc_poll *poll, bool is_plan) {
    const mc_vote *votes = poll->votes;
    mc_dissent dissent = {.odd = -1};
    for (int rank = poll->comm->size - 1, lead = 0; rank >= 0; rank--) {
        lead +=
            field_of(&votes[rank], is_plan) == field_of(&votes[dissent.usual], is_plan) ? 1 : -1;
        if (lead < 0) {
            dissent.usual = rank;
            lead = 1;
        }
    }
    for (int rank = poll->comm->size - 1; rank >= 0; rank--) {
        if (field_of(&votes[rank], is_plan) != field_of(&votes[dissent.usual], is_plan)) {
            mc_ranks_add(&dissent.minority, rank);
            dissent.odd = rank;
        }
    }
    return dissent;
}

mc_dissent mc_compare_values(const mc_poll *poll) {
    return find_dissent(poll, false);
}

mc_status mc_fail_on_dissent(const mc_poll *poll, const mc_dissent *dissent, const char *format,
                             ...) {
    char text[RT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    mc_error error;
    mc_error_set(&error, MC_MISMATCH, &dissent->minority, "%s: %s", mc_poll_str(poll).text, text);
    return mc_raise(&error);
}

/* ---- Where two plans differ ---- */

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

/* What a rank has, in the first respect in which it differs from the other; or "". */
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

static mc_status raise_difference(const mc_poll *poll, const mc_dissent *dissent, const digest *odd,
                                  const digest *usual) {
    return mc_fail_on_dissent(
        poll, dissent,
        "the ranks disagree on %s: rank %d has %s, rank %d has %s (the minority is %s)",
        (usual->exists ? usual : odd)->str.text, dissent->odd, difference(odd, usual).text,
        dissent->usual, difference(usual, odd).text, mc_ranks_str(&dissent->minority).text);
}

static __attribute__((cold, noinline)) mc_status
name_difference(const mc_poll *poll, const mc_plan *plan, const mc_dissent *dissent) {
    enum {
        AT_A_TIME = 16
    };
    for (size_t first = 0;; first += AT_A_TIME) {
        digest odd[AT_A_TIME], usual[AT_A_TIME];
        memset(odd, 0, sizeof odd);
        for (size_t i = 0; i < AT_A_TIME; i++)
            digest_array(plan, first + i, &odd[i]);
        memcpy(usual, odd, sizeof usual);
        mc_status status = share(poll, dissent->odd, odd, sizeof odd);
        if (status == MC_OK)
            status = share(poll, dissent->usual, usual, sizeof usual);
        if (status != MC_OK)
            return status;
        for (size_t i = 0; i < AT_A_TIME; i++)
            if (!usual[i].exists || difference(&odd[i], &usual[i]).text[0])
                return raise_difference(poll, dissent, &odd[i], &usual[i]);
    }
}

mc_status mc_compare_plans(const mc_poll *poll, const mc_plan *plan) {
    mc_dissent dissent = find_dissent(poll, true);
    return dissent.odd < 0 ? MC_OK : name_difference(poll, plan, &dissent);
}
