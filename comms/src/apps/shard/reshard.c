/* A plan's executor within a communicator. It goes in steps, each one batch of messages with a
 * chunk for every peer, of which several may be under way. All ranks order their steps alike, so
 * none can wait for another in a circle. */
#include "apps/shard/digest.h"
#include "apps/shard/mover.h"
#include "leaves/gpu/place.h"
#include "leaves/sharding/views.h"

#include <rt/channel.h>

#include <stdatomic.h>
#include <stdlib.h>

#define TIMED_FROM_BYTES (4 * MC_MIB)
#define FAST_BYTES_PER_NS 2

typedef enum link_speed {
    NOT_TIMED,
    FAST,
    SLOW
} link_speed;

/* A place in the pieces between two ranks, taken end to end. */
typedef struct cursor {
    const mc_piece *piece, *end;
    size_t done; /* elements of `piece` */
} cursor;

/* One direction to one peer. */
typedef struct channel {
    cursor next;
    cursor arriving[MC_MAX_DEPTH]; /* what each step has to unpack */
    bool sends;
} channel;

/* What a step has to reduce. */
typedef struct sum {
    const mc_piece *wanted; /* or NULL */
    size_t terms, first, count;
} sum;

/* What a communicator keeps from one reshard to the next. */
typedef struct attribute {
    atomic_bool is_in_use; /* whoever sets it has the scratch memory */
    mc_scratch scratch;
    link_speed links; /* as this rank last found them */
} attribute;

typedef struct reshard {
    const mc_team *team;
    const mc_plan *plan;
    const mc_local *in, *out;
    mc_mover *mover;
    int device; /* on which the views lie */
    link_speed *links;
    size_t chunk, far_bytes;
    /* Twice the plan's degree of each. */
    mc_message *messages;
    channel *channels;
    size_t channel_count;
    sum sums[MC_MAX_DEPTH];
} reshard;

static size_t element_of(const reshard *job, const mc_piece *piece) {
    return mc_type_size(job->plan->arrays[piece->array].type);
}

static mc_side source_side(const reshard *job, const mc_piece *piece, const mc_box *box) {
    const mc_shard *shard = &job->plan->arrays[piece->array].from->shards[piece->source];
    return mc_side_in_local(&job->in[piece->array], shard, box);
}

static mc_side target_side(const reshard *job, const mc_piece *piece, const mc_box *box) {
    const mc_shard *shard = &job->plan->arrays[piece->array].to->shards[piece->target];
    return mc_side_in_local(&job->out[piece->array], shard, box);
}

/* From the source to `packed`, or from there to the target; with element `first` at `packed`. */
static mc_walk walk_of(const reshard *job, const mc_piece *piece, bool packs, char *packed,
                       size_t first) {
    mc_box box = mc_piece_box(job->plan, piece);
    size_t element = element_of(job, piece);
    mc_side dense = mc_side_packed(packed, &box, element, first);
    return packs ? mc_walk_of(&box, element, dense, source_side(job, piece, &box))
                 : mc_walk_of(&box, element, target_side(job, piece, &box), dense);
}

static size_t volume_of(const reshard *job, const mc_piece *piece) {
    mc_box box = mc_piece_box(job->plan, piece);
    return mc_box_volume(&box);
}

static mc_message message_of(const mc_piece *piece, bool sends, void *buffer, size_t bytes) {
    return (mc_message){.direction = sends ? MC_SEND : MC_RECV,
                        .type = MC_UINT8,
                        .buffer = buffer,
                        .count = bytes,
                        .peer = sends ? piece->to : piece->from,
                        .tag = MC_RESHARD_TAG};
}

/* ---- Pieces that only move ---- */

static void count_copy(const reshard *job, const mc_piece *piece, size_t bytes) {
    const mc_comm *comm = job->team->comm;
    if (job->mover->call.memory == MC_MEMORY_HOST &&
        mc_host_of(comm, piece->from) != mc_host_of(comm, piece->to))
        rt_count_copy(bytes);
}

/* Goes one chunk further, and returns its bytes. With `packed`, it packs or unpacks that chunk. */
static size_t advance(const reshard *job, cursor *flow, bool packs, char *packed) {
    size_t bytes = 0;
    while (flow->piece < flow->end) {
        size_t element = element_of(job, flow->piece);
        size_t left = volume_of(job, flow->piece) - flow->done;
        size_t count = mc_min(left, (job->chunk - bytes) / element);
        if (packed) {
            mc_walk walk = walk_of(job, flow->piece, packs, packed + bytes, flow->done);
            mc_mover_copy(job->mover, &walk, flow->done, count);
            count_copy(job, flow->piece, count * element);
        }
        bytes += count * element;
        flow->done += count;
        if (count < left)
            break;
        flow->piece++;
        flow->done = 0;
    }
    return bytes;
}

/* The cursor's next `bytes` in the caller's own array, if they lie in a row there; or NULL. */
static char *find_in_place(const reshard *job, const cursor *flow, bool sends, size_t bytes) {
    mc_walk walk = walk_of(job, flow->piece, sends, NULL, 0);
    if (walk.dimensions > 1 || !mc_walk_has_runs(&walk) ||
        bytes > (walk.extent[0] - flow->done) * walk.element)
        return NULL;
    const mc_side *side = sends ? &walk.from : &walk.to;
    return side->data + side->origin + flow->done * walk.element;
}

static mc_message next_message(const reshard *job, channel *each) {
    char *slot = mc_mover_slot(job->mover, (size_t)(each - job->channels));
    cursor chunk = each->next;
    const mc_piece *first = chunk.piece;
    size_t bytes = advance(job, &each->next, each->sends, NULL);
    char *in_place = find_in_place(job, &chunk, each->sends, bytes);
    if (!in_place && each->sends)
        advance(job, &chunk, true, slot);
    else if (!in_place)
        each->arriving[job->mover->step] = chunk;
    return message_of(first, each->sends, in_place ? in_place : slot, bytes);
}

static size_t open_channels(const reshard *job) {
    size_t count = 0;
    for (int list = MC_RECEIVES; list >= MC_SENDS; list--) {
        const mc_pieces *pieces = &job->plan->lists[list];
        for (size_t first = 0, end = 0; first < pieces->count; first = end, count++) {
            const mc_piece *like = &pieces->at[first];
            while (end < pieces->count && pieces->at[end].from == like->from &&
                   pieces->at[end].to == like->to)
                end++;
            job->channels[count] =
                (channel){.next = {like, pieces->at + end, 0}, .sends = list == MC_SENDS};
        }
    }
    return count;
}

static void exchange(reshard *job, size_t count) {
    const mc_comm *comm = job->team->comm;
    for (const mc_message *each = job->messages; each < job->messages + count; each++)
        if (mc_host_of(comm, each->peer) != mc_host_of(comm, job->team->rank))
            job->far_bytes += each->count;
    mc_mover_exchange(job->mover, job->messages, count);
}

/* Its slots are then free for the next step. */
static void finish_oldest_step(reshard *job) {
    mc_mover *mover = job->mover;
    mc_mover_next_step(mover);
    for (size_t i = 0; i < job->channel_count; i++) {
        cursor *arriving = &job->channels[i].arriving[mover->step];
        if (arriving->piece)
            advance(job, arriving, false, mc_mover_slot(mover, i));
        arriving->piece = NULL;
    }
    sum *due = &job->sums[mover->step];
    if (!due->wanted)
        return;
    const mc_planned *array = &job->plan->arrays[due->wanted->array];
    mc_mover_reduce(mover, array->type, array->from->op, (int)due->terms, due->count);
    mc_walk walk =
        walk_of(job, due->wanted, false, mc_mover_slot(mover, due->terms - 1), due->first);
    mc_mover_copy(mover, &walk, due->first, due->count);
    due->wanted = NULL;
}

static void run_channels(reshard *job) {
    job->channel_count = open_channels(job);
    while (job->mover->status == MC_OK) {
        size_t count = 0;
        /* Receives first, so that they are posted by the time that the peers' chunks come. Sends
         * start at the next rank, or all ranks would queue at the same link. */
        for (int pass = 0; pass < 3; pass++)
            for (channel *each = job->channels; each < job->channels + job->channel_count; each++)
                if (each->next.piece < each->next.end &&
                    pass == each->sends + (each->next.piece->to < job->team->rank))
                    job->messages[count++] = next_message(job, each);
        if (!count)
            return;
        exchange(job, count);
        finish_oldest_step(job);
    }
}

/* ---- Pending reductions ---- */

/* All terms of a chunk are reduced at once, in order, so every replica gets the same bits. They
 * take the first slots, and what this rank only sends takes the last. Returns whether some piece
 * goes on past this chunk. */
static bool sum_chunk(reshard *job, const mc_piece *pieces, size_t piece_count, size_t first) {
    const mc_planned *array = &job->plan->arrays[pieces->array];
    size_t element = mc_type_size(array->type), messages = 0, terms = 0, spare = piece_count;
    bool goes_on = false;
    for (const mc_piece *piece = pieces; piece < pieces + piece_count; piece++) {
        size_t volume = volume_of(job, piece);
        if (volume <= first)
            continue;
        size_t count = mc_min(volume - first, job->chunk / element);
        goes_on |= first + count < volume;
        bool is_own = piece->from == job->team->rank, is_wanted = piece->to == job->team->rank;
        char *slot = mc_mover_slot(job->mover, is_wanted ? terms++ : --spare);
        if (is_own) {
            mc_walk walk = walk_of(job, piece, true, slot, first);
            mc_mover_copy(job->mover, &walk, first, count);
        }
        if (piece->from != piece->to)
            job->messages[messages++] = message_of(piece, is_own, slot, count * element);
        if (is_wanted)
            job->sums[job->mover->step] = (sum){piece, terms, first, count};
    }
    if (messages)
        exchange(job, messages);
    finish_oldest_step(job);
    return goes_on;
}

static void run_sums(reshard *job) {
    const mc_pieces *terms = &job->plan->lists[MC_TERMS];
    for (size_t start = 0, end; start < terms->count; start = end) {
        end = mc_end_of_sum(terms, start);
        size_t first = 0;
        while (job->mover->status == MC_OK && sum_chunk(job, &terms->at[start], end - start, first))
            first += job->chunk / element_of(job, &terms->at[start]);
    }
}

/* ---- Within this rank ---- */

static void copy_box(const reshard *job, const mc_box *box, size_t element, mc_side to,
                     mc_side from) {
    mc_walk walk = mc_walk_of(box, element, to, from);
    mc_mover_copy(job->mover, &walk, 0, mc_box_volume(box));
}

static void copy_own(const reshard *job) {
    const mc_pieces *copies = &job->plan->lists[MC_COPIES];
    for (size_t i = 0; i < copies->count; i++) {
        const mc_piece *piece = &copies->at[i];
        mc_box box = mc_piece_box(job->plan, piece);
        copy_box(job, &box, element_of(job, piece), target_side(job, piece, &box),
                 source_side(job, piece, &box));
    }
}

static void fill_zero_terms(const reshard *job) {
    for (size_t index = 0; index < job->plan->count; index++) {
        const mc_planned *array = &job->plan->arrays[index];
        size_t end = mc_first_shard(array->to, job->team->rank + 1);
        for (size_t i = mc_first_shard(array->to, job->team->rank); i < end; i++) {
            const mc_shard *shard = &array->to->shards[i];
            if (!mc_is_zero_term(array, shard))
                continue;
            mc_box box = mc_box_of(array->to->dimensions, shard);
            copy_box(job, &box, mc_type_size(array->type),
                     mc_side_in_local(&job->out[index], shard, &box),
                     (mc_side){.data = (char *)job->mover->zero});
        }
    }
}

/* ---- The call ---- */

static bool is_on_device(const reshard *job) {
    return job->mover->call.memory == MC_MEMORY_DEVICE;
}

static mc_status check_array(reshard *job, size_t index) {
    const mc_planned *array = &job->plan->arrays[index];
    const mc_local *in = job->in ? &job->in[index] : NULL,
                   *out = job->out ? &job->out[index] : NULL;
    int rank = job->team->rank;
    if (mc_check_local(array->from, rank, array->type, in, MC_READ) != MC_OK ||
        mc_check_local(array->to, rank, array->type, out, MC_WRITTEN) != MC_OK)
        return MC_INVALID_ARGUMENT;
    if (mc_holds_any(array->from, rank) && mc_holds_any(array->to, rank) &&
        mc_locals_overlap(in, out))
        return mc_fail(MC_INVALID_ARGUMENT, "the local input and output overlap");
    mc_status status = MC_OK;
    if (mc_holds_any(array->from, rank))
        status = is_on_device(job) ? mc_place_local(in, &job->device) : mc_place_on_host(in);
    if (mc_holds_any(array->to, rank) && status == MC_OK)
        status = is_on_device(job) ? mc_place_local(out, &job->device) : mc_place_on_host(out);
    return status;
}

static mc_status check_plan(const reshard *job) {
    const mc_plan *plan = job->plan;
    if (!plan)
        return mc_fail(MC_INVALID_ARGUMENT, "plan is NULL");
    if (plan->is_outsider)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the plan is a subscriber's, which only a pull can run");
    if (!mc_plan_fits(plan, job->team->comm))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the plan was made for rank %d of %d, or for another placement on hosts",
                       plan->rank, plan->size);
    return MC_OK;
}

static mc_status reserve(reshard *job) {
    size_t most = 2 * job->plan->degree;
    job->messages = calloc(most, sizeof *job->messages);
    job->channels = calloc(most, sizeof *job->channels);
    if (!job->messages || !job->channels)
        return mc_out_of_memory();
    return mc_mover_reserve(job->mover, most);
}

static mc_status get_ready(reshard *job, const mc_team *team) {
    mc_status status = check_plan(job);
    if (status == MC_OK && is_on_device(job))
        status = mc_backend.load(true);
    for (size_t i = 0; status == MC_OK && i < job->plan->count; i++)
        if ((status = check_array(job, i)) != MC_OK)
            return mc_blame_self(team, status, mc_array_str(job->plan->arrays[i].name, i).text);
    if (status == MC_OK && is_on_device(job))
        status = mc_place_settle(&job->device);
    if (status == MC_OK && is_on_device(job))
        status = mc_check_uncaptured(job->device, job->mover->call.stream, "a reshard");
    return mc_blame_self(team, status == MC_OK ? reserve(job) : status, NULL);
}

static mc_status compare_memory(const mc_team *team) {
    mc_dissent dissent = mc_compare_values(team);
    if (dissent.odd < 0)
        return MC_OK;
    bool is_odd_on_device = team->votes[dissent.odd].values[0] == MC_MEMORY_DEVICE;
    return mc_fail_on_dissent(team, &dissent,
                              "rank %d passed device memory, rank %d passed host memory",
                              is_odd_on_device ? dissent.odd : dissent.usual,
                              is_odd_on_device ? dissent.usual : dissent.odd);
}

static const char *name_in_plan(const void *plan, size_t index) {
    return ((const mc_plan *)plan)->arrays[index].name;
}

static mc_status digest_inputs(const reshard *job, const mc_team *team, uint64_t *shares) {
    mc_stage stage = {job->mover->call.stream, job->device, is_on_device(job)};
    mc_status status = mc_stage_await(&stage, mc_team_timeout(team), mc_team_is_broken, team);
    for (size_t i = 0; job->in && i < job->plan->count && status == MC_OK; i++)
        status = mc_replica_share(job->plan->arrays[i].from, team->rank, &job->in[i],
                                  stage.is_used ? &stage : NULL, &shares[i]);
    return status;
}

/* Each rank reads from the nearest replica, so different ones would be spliced. */
static mc_status compare_replicas(const reshard *job, mc_team *team) {
    const mc_plan *plan = job->plan;
    bool has_replicas = false;
    for (size_t i = 0; i < plan->count; i++)
        has_replicas |= mc_has_replicas(plan->arrays[i].from);
    if (!has_replicas)
        return MC_OK;
    uint64_t *shares = calloc(plan->count, sizeof *shares);
    mc_status status = shares ? digest_inputs(job, team, shares) : mc_out_of_memory();
    status = mc_team_vote(team, (mc_vote){.status = mc_blame_self(team, status, NULL)});
    if (status == MC_OK && shares)
        status = mc_require_equal_replicas(team, shares, plan->count, name_in_plan, plan);
    free(shares);
    return status;
}

/* A short reshard takes little of a device's memory. */
static size_t longest_message(const reshard *job) {
    size_t bytes = 0;
    for (int list = 0; list < MC_PIECE_LISTS; list++) {
        const mc_pieces *pieces = &job->plan->lists[list];
        for (size_t i = 0; list != MC_COPIES && i < pieces->count && bytes < job->chunk; i++)
            bytes += volume_of(job, &pieces->at[i]) * element_of(job, &pieces->at[i]);
    }
    return mc_min(mc_round_up(bytes, MC_SLOT_ALIGNMENT), job->chunk);
}

static mc_status execute(reshard *job, mc_team *team) {
    size_t degree = 1;
    uint64_t slowest = NOT_TIMED;
    for (int rank = 0; rank < job->team->size; rank++) {
        degree = mc_max(degree, team->votes[rank].values[1]);
        slowest = mc_max(slowest, team->votes[rank].values[2]);
    }
    mc_status status = compare_replicas(job, team);
    if (status != MC_OK)
        return status;
    int64_t start = rt_now();
    job->chunk =
        mc_mover_chunk(job->mover, degree, slowest == FAST || mc_comm_has_rdma(team->comm));
    mc_mover_open(job->mover, 2 * job->plan->degree,
                  is_on_device(job) ? longest_message(job) : job->chunk);
    if (job->mover->status == MC_OK) {
        run_channels(job);
        run_sums(job);
        copy_own(job);
        fill_zero_terms(job);
        for (size_t i = 1; i < job->mover->depth; i++)
            finish_oldest_step(job);
    }
    /* The bytes are those of both directions. */
    if (job->far_bytes >= TIMED_FROM_BYTES && !is_on_device(job))
        *job->links =
            job->far_bytes / 2 / FAST_BYTES_PER_NS > (uint64_t)(rt_now() - start) ? FAST : SLOW;
    return mc_mover_close(job->mover);
}

static mc_status run(reshard *job, mc_team *team) {
    mc_vote vote = {.status = get_ready(job, team)};
    if (vote.status == MC_OK)
        vote = (mc_vote){MC_OK,
                         {job->mover->call.memory, job->plan->degree,
                          *job->links, [MC_VOTE_HASH] = job->plan->hash}};
    mc_status status = mc_team_vote(team, vote);
    if (status == MC_OK)
        status = mc_compare_plans(team, job->plan);
    if (status == MC_OK)
        status = compare_memory(team);
    mc_device_options options = {.size = sizeof options, .timeout = team->timeout};
    if (status == MC_OK && is_on_device(job) && mc_comm_device(team->comm) < 0)
        status = mc_comm_attach_device(team->comm, job->device, &options);
    return status == MC_OK ? execute(job, team) : status;
}

static void free_scratch(void *kept) {
    mc_mem_free(((attribute *)kept)->scratch.data);
}

mc_status mc_reshard(mc_comm *comm, const mc_plan *plan, const mc_local *in, const mc_local *out,
                     const mc_call *call) {
    static const char key;
    mc_team team;
    mc_mover mover = {.team = &team};
    void *found = NULL;
    mc_status status = comm ? mc_team_init(&team, comm, "reshard")
                            : mc_fail(MC_INVALID_ARGUMENT, "reshard: comm is NULL");
    if (status != MC_OK)
        return status;
    if (mc_check_blocking_call(call, &mover.call) != MC_OK)
        return mc_about(MC_INVALID_ARGUMENT, mc_team_str(&team));
    if ((status = mc_comm_attribute(comm, &key, sizeof(attribute), free_scratch, &found)) != MC_OK)
        return mc_comm_fail(comm, "reshard", status, NULL);
    attribute *kept = found;
    if (atomic_exchange(&kept->is_in_use, true))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s: another thread is in a reshard on this communicator",
                       mc_team_str(&team).text);
    team.timeout = mover.call.timeout;
    mover.host_scratch = &kept->scratch;
    int device = mc_comm_device(comm);
    reshard job = {&team,
                   plan,
                   in,
                   out,
                   &mover,
                   .device = device < 0 ? MC_ON_ANY_DEVICE : device,
                   .links = &kept->links};
    status = run(&job, &team);
    free(team.votes);
    free(job.messages);
    free(job.channels);
    free((void *)mover.terms);
    atomic_store(&kept->is_in_use, false);
    return status;
}
