#include "apps/shard/plan.h"

#include "apps/shard/replicas.h"
#include "leaves/types/types.h"
#include "leaves/util/grow.h"
#include "leaves/util/hash.h"

#include <meshcomms/extend.h>

#define MAX_ARRAYS (1 << 24)
#define MIN_STRIPE_VOLUME (1 << 19)
#define MAX_STRIPES 6 /* a box of MIN_STRIPE_VOLUME has a dimension that is at least so long */

typedef struct planner {
    mc_plan *plan;
    const int *hosts;
    bool is_outsider; /* its rank is not one of the sources' job */
    int host;
    size_t turn;
    bool is_out_of_memory;

    uint32_t index; /* of the array at hand */
    mc_replicas replicas;
    /* An outsider takes arrays of about the same size from the replicas in turn. */
    uint32_t array_turn, next_turns[64];
} planner;

mc_strbuf mc_array_str(const char *name, size_t index) {
    return name && *name ? mc_format("array %s", mc_quote(name).text)
                         : mc_format("array %zu", index);
}

bool mc_plan_fits(const mc_plan *plan, const mc_comm *comm) {
    uint64_t hash = MC_HASH_START;
    for (int rank = 0; rank < mc_size(comm); rank++)
        hash = mc_hash_word(hash, (uint64_t)mc_host_of(comm, rank));
    return plan->rank == mc_rank(comm) && plan->size == mc_size(comm) && plan->hosts_hash == hash;
}

static uint64_t hash_hosts(const int *hosts, int size) {
    uint64_t hash = MC_HASH_START;
    for (int rank = 0; rank < size; rank++)
        hash = mc_hash_word(hash, hosts ? (uint64_t)hosts[rank] : 0);
    return hash;
}

/* ---- Checks ---- */

static int last_rank(const mc_sharding *sharding) {
    return sharding->count ? sharding->shards[sharding->count - 1].rank : -1;
}

static bool keeps_terms(const mc_change *change) {
    return change->from->terms == change->to->terms && change->from->op == change->to->op;
}

/* What is wrong with the change, or "". */
static mc_strbuf flaw_of(const planner *self, const mc_change *change) {
    const mc_sharding *from = change->from, *to = change->to;
    if (!from || !to)
        return mc_format("a sharding is NULL");
    if (!mc_type_known(change->type))
        return mc_format("type %d is not an mc_type", (int)change->type);
    if (from->dimensions != to->dimensions || memcmp(from->shape, to->shape, sizeof to->shape) != 0)
        return mc_format("the source has shape %s, and the target %s",
                         mc_shape_str(from->dimensions, from->shape).text,
                         mc_shape_str(to->dimensions, to->shape).text);
    int last =
        last_rank(from) > last_rank(to) || self->is_outsider ? last_rank(from) : last_rank(to);
    if (last >= self->plan->size)
        return mc_format("a sharding has rank %d, but there are %d ranks", last, self->plan->size);
    if (!keeps_terms(change) && to->op == MC_PROD)
        return mc_format("a pending product can only come from one with as many terms");
    if (change->type == MC_BOOL && (from->op == MC_AVG || to->op == MC_AVG))
        return mc_format("operator avg does not apply to type bool");
    return (mc_strbuf){""};
}

static mc_status check_changes(const planner *self, const mc_change *changes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const char *name = changes[i].name;
        if (name && strnlen(name, MC_MAX_ARRAY_NAME + 1) > MC_MAX_ARRAY_NAME)
            return mc_fail(MC_INVALID_ARGUMENT, "plan: array %zu's name is longer than %d bytes", i,
                           MC_MAX_ARRAY_NAME);
        mc_strbuf flaw = flaw_of(self, &changes[i]);
        if (flaw.text[0])
            return mc_fail(MC_INVALID_ARGUMENT, "plan: %s: %s", mc_array_str(name, i).text,
                           flaw.text);
    }
    return MC_OK;
}

/* ---- Pieces ---- */

static void add_piece(planner *self, size_t tile, uint32_t source, size_t target, size_t stripe,
                      size_t stripes) {
    mc_plan *plan = self->plan;
    const mc_planned *array = &plan->arrays[self->index];
    mc_piece piece = {.array = self->index,
                      .tile = (uint32_t)tile,
                      .source = source,
                      .target = (uint32_t)target,
                      .from = array->from->shards[source].rank,
                      .to = array->to->shards[target].rank,
                      .stripe = (uint16_t)stripe,
                      .stripes = (uint16_t)stripes};
    mc_piece_list list = self->is_outsider        ? MC_RECEIVES
                         : piece.from == piece.to ? MC_COPIES
                         : piece.to == plan->rank ? MC_RECEIVES
                                                  : MC_SENDS;
    if (array->from->terms > 1 && !array->keeps_terms) {
        list = MC_TERMS;
        piece.ordinal = (uint32_t)(target - mc_first_shard(array->to, piece.to));
    }
    mc_pieces *pieces = &plan->lists[list];
    if (mc_grow(&pieces->at, &pieces->capacity, pieces->count + 1, sizeof piece))
        pieces->at[pieces->count++] = piece;
    else
        self->is_out_of_memory = true;
}

static mc_reader reader_of(const planner *self, size_t target) {
    const mc_sharding *to = self->plan->arrays[self->index].to;
    int rank = to->shards[target].rank;
    mc_reader reader = {-1, self->host, self->turn + self->array_turn + to->turns[target]};
    if (!self->is_outsider) {
        reader.rank = rank;
        reader.host = self->hosts ? self->hosts[rank] : 0;
    }
    return reader;
}

/* Outsiders do not know of each other, so turns alone could bring them all to one replica. */
static void plan_receive(planner *self, size_t tile, int term, size_t target) {
    const mc_planned *array = &self->plan->arrays[self->index];
    mc_reader reader = reader_of(self, target);
    size_t stripes = 1;
    if (self->is_outsider) {
        mc_box box = mc_box_within(&array->from->tiles[tile].box, &array->to->shards[target]);
        stripes = mc_min(mc_count_choices(&self->replicas, tile, term, reader), MAX_STRIPES);
        stripes = mc_max(mc_min(stripes, mc_box_volume(&box) / MIN_STRIPE_VOLUME), 1);
    }
    for (size_t stripe = 0; stripe < stripes; stripe++, reader.turn++)
        add_piece(self, tile, mc_choose_replica(&self->replicas, tile, term, reader), target,
                  stripe, stripes);
}

static void plan_receives(planner *self, const mc_planned *array) {
    const mc_sharding *from = array->from, *to = array->to;
    size_t end = mc_first_shard(to, self->plan->rank + 1);
    for (size_t target = mc_first_shard(to, self->plan->rank); target < end; target++) {
        const mc_shard *shard = &to->shards[target];
        int first_term = array->keeps_terms ? shard->term : 0;
        int end_term = array->keeps_terms ? shard->term + 1 : from->terms;
        for (size_t tile = 0; tile < from->tile_count && !mc_is_zero_term(array, shard); tile++)
            if (mc_box_meets(&from->tiles[tile].box, shard))
                for (int term = first_term; term < end_term; term++)
                    plan_receive(self, tile, term, target);
    }
}

static void plan_sends_of(planner *self, const mc_planned *array, size_t tile, uint32_t source) {
    int term = array->from->shards[source].term;
    for (size_t target = 0; target < array->to->count; target++) {
        const mc_shard *shard = &array->to->shards[target];
        if (mc_box_meets(&array->from->tiles[tile].box, shard) && shard->rank != self->plan->rank &&
            !mc_is_zero_term(array, shard) && (!array->keeps_terms || shard->term == term) &&
            mc_choose_replica(&self->replicas, tile, term, reader_of(self, target)) == source)
            add_piece(self, tile, source, target, 0, 1);
    }
}

static void plan_sends(planner *self, const mc_planned *array) {
    const mc_sharding *from = array->from;
    size_t first = mc_first_shard(from, self->plan->rank);
    size_t end = mc_first_shard(from, self->plan->rank + 1);
    for (size_t tile = 0; tile < from->tile_count && first < end; tile++) {
        const uint32_t *holders = from->holders + from->tiles[tile].first_holder;
        for (size_t i = 0; i < from->tiles[tile].holder_count; i++)
            if (holders[i] >= first && holders[i] < end)
                plan_sends_of(self, array, tile, holders[i]);
    }
}

static void plan_array(planner *self, const mc_change *change) {
    mc_plan *plan = self->plan;
    self->index = (uint32_t)plan->count++;
    mc_planned *array = &plan->arrays[self->index];
    *array = (mc_planned){strdup(change->name ? change->name : ""), change->type,
                          mc_sharding_retain(change->from), mc_sharding_retain(change->to),
                          keeps_terms(change)};
    if (!array->name || !mc_replicas_init(&self->replicas, array->from, self->hosts)) {
        self->is_out_of_memory = true;
        return;
    }
    plan->hash = mc_hash_word(mc_hash_text(plan->hash, array->name), array->type);
    plan->hash = mc_hash_word(mc_hash_word(plan->hash, array->from->hash), array->to->hash);
    for (int d = 0; d < array->from->dimensions; d++)
        plan->hash = mc_hash_word(plan->hash, array->from->shape[d]);
    int size_class = __builtin_clzll(mc_volume(array->from->dimensions, array->from->shape) | 1);
    self->array_turn = self->is_outsider ? self->next_turns[size_class]++ : self->index;
    plan_receives(self, array);
    if (!self->is_outsider)
        plan_sends(self, array);
    mc_replicas_free(&self->replicas);
}

/* ---- Their order ---- */

#define ORDER_BY(x, y)                                                                             \
    if ((x) != (y))                                                                                \
    return (x) < (y) ? -1 : 1

static int as_streams(const void *a, const void *b) {
    const mc_piece *x = a, *y = b;
    ORDER_BY(x->from, y->from);
    ORDER_BY(x->to, y->to);
    ORDER_BY(x->array, y->array);
    ORDER_BY(x->target, y->target);
    ORDER_BY(x->tile, y->tile);
    return 0;
}

static int as_sums(const void *a, const void *b, void *plan) {
    const mc_piece *x = a, *y = b;
    ORDER_BY(x->array, y->array);
    ORDER_BY(x->tile, y->tile);
    ORDER_BY(x->ordinal, y->ordinal);
    const mc_shard *sources = ((const mc_plan *)plan)->arrays[x->array].from->shards;
    ORDER_BY(sources[x->source].term, sources[y->source].term);
    return x->to - y->to;
}

size_t mc_end_of_sum(const mc_pieces *terms, size_t first) {
    const mc_piece *like = &terms->at[first];
    size_t end = first;
    while (end < terms->count && terms->at[end].array == like->array &&
           terms->at[end].tile == like->tile && terms->at[end].ordinal == like->ordinal)
        end++;
    return end;
}

static void put_in_order(mc_plan *plan) {
    for (mc_pieces *list = &plan->lists[MC_SENDS]; list <= &plan->lists[MC_RECEIVES]; list++) {
        if (list->count)
            qsort(list->at, list->count, sizeof *list->at, as_streams);
        size_t peers = 0;
        for (size_t i = 0; i < list->count; i++)
            peers += !i || list->at[i].from != list->at[i - 1].from ||
                     list->at[i].to != list->at[i - 1].to;
        plan->degree = mc_max(plan->degree, peers);
    }
    mc_pieces *terms = &plan->lists[MC_TERMS];
    if (terms->count)
        qsort_r(terms->at, terms->count, sizeof *terms->at, as_sums, plan);
    for (size_t first = 0, end; first < terms->count; first = end) {
        end = mc_end_of_sum(terms, first);
        plan->degree = mc_max(plan->degree, (end - first + 1) / 2);
    }
}

/* ---- Plans ---- */

static mc_status build(planner *self, int rank, int size, const mc_change *changes, size_t count,
                       mc_plan **made) {
    if (!made || (count && !changes))
        return mc_fail(MC_INVALID_ARGUMENT, "plan: %s is NULL", made ? "changes" : "plan");
    if (count > MAX_ARRAYS)
        return mc_fail(MC_INVALID_ARGUMENT, "plan: %zu arrays are more than %d", count, MAX_ARRAYS);
    mc_plan *plan = self->plan = calloc(1, sizeof *plan);
    if (!plan)
        return mc_fail(MC_OUT_OF_MEMORY, "plan: out of memory");
    *plan = (mc_plan){.rank = rank,
                      .size = size,
                      .is_outsider = self->is_outsider,
                      .hosts_hash = hash_hosts(self->hosts, size),
                      .hash = MC_HASH_START,
                      .arrays = calloc(count + 1, sizeof(mc_planned)),
                      .degree = 1};
    self->is_out_of_memory = !plan->arrays;
    mc_status status = check_changes(self, changes, count);
    for (size_t i = 0; i < count && status == MC_OK && !self->is_out_of_memory; i++)
        plan_array(self, &changes[i]);
    if (status == MC_OK && self->is_out_of_memory)
        status = mc_fail(MC_OUT_OF_MEMORY, "plan: out of memory");
    if (status != MC_OK) {
        mc_plan_free(plan);
        return status;
    }
    if (!self->is_outsider)
        put_in_order(plan);
    *made = plan;
    return MC_OK;
}

mc_status mc_plan_preview(int rank, int size, const int *hosts, const mc_change *changes,
                          size_t count, mc_plan **plan) {
    if (size < 1 || size > MC_MAX_RANKS || rank < 0 || rank >= size)
        return mc_fail(MC_INVALID_ARGUMENT, "plan: there is no rank %d of size %d (up to %d)", rank,
                       size, MC_MAX_RANKS);
    for (int other = 0; hosts && other < size; other++)
        if (hosts[other] < 0 || hosts[other] >= size)
            return mc_fail(MC_INVALID_ARGUMENT, "plan: rank %d's host %d is not from 0 to %d",
                           other, hosts[other], size - 1);
    return build(&(planner){.hosts = hosts}, rank, size, changes, count, plan);
}

mc_status mc_plan_create(const mc_comm *comm, const mc_change *changes, size_t count,
                         mc_plan **plan) {
    mc_status status = mc_comm_settings(comm, "plan", NULL, NULL);
    if (status != MC_OK)
        return status;
    int size = mc_size(comm), *hosts = calloc((size_t)size, sizeof *hosts);
    if (!hosts)
        return mc_fail(MC_OUT_OF_MEMORY, "plan: out of memory");
    for (int rank = 0; rank < size; rank++)
        hosts[rank] = mc_host_of(comm, rank);
    status = mc_plan_preview(mc_rank(comm), size, hosts, changes, count, plan);
    free(hosts);
    return status;
}

mc_status mc_plan_reads(int rank, int host, size_t turn, int size, const int *hosts,
                        const mc_change *changes, size_t count, mc_plan **plan) {
    planner self = {.hosts = hosts, .is_outsider = true, .host = host, .turn = turn};
    return build(&self, rank, size, changes, count, plan);
}

void mc_plan_free(mc_plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->arrays[i].name);
        mc_sharding_free((mc_sharding *)plan->arrays[i].from);
        mc_sharding_free((mc_sharding *)plan->arrays[i].to);
    }
    for (int list = 0; list < MC_PIECE_LISTS; list++)
        free(plan->lists[list].at);
    free(plan->arrays);
    free(plan);
}

size_t mc_plan_moves(const mc_plan *plan, mc_move *moves, size_t capacity) {
    size_t count = 0;
    for (int list = 0; plan && list < MC_PIECE_LISTS; list++) {
        for (size_t i = 0; i < plan->lists[list].count; i++, count++) {
            if (!moves || count >= capacity)
                continue;
            const mc_piece *piece = &plan->lists[list].at[i];
            mc_box box = mc_piece_box(plan, piece);
            moves[count] = (mc_move){.array = piece->array,
                                     .from = piece->from,
                                     .to = piece->to,
                                     .bytes = mc_box_volume(&box) *
                                              mc_type_size(plan->arrays[piece->array].type)};
            memcpy(moves[count].start, box.start, sizeof box.start);
            memcpy(moves[count].extent, box.extent, sizeof box.extent);
        }
    }
    return count;
}
