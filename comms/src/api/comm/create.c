/* Creating a communicator through a store, which carries O(n) bytes for n ranks.
 *
 * In a first round, rank 0 learns who shares a host, and tells each rank only its own part. On one
 * host that is all: the ranks find each other's contacts in the segment. Otherwise a second round
 * gathers every rank's network address, in a table that the ranks relay along a tree. */
#include "api/bootstrap/bootstrap.h"
#include "api/comm/rank_info.h"
#include "leaves/topology/tree.h"
#include "leaves/util/sleep.h"
#include "paths/net/table.h"

#include <stdlib.h>
#include <string.h>

#define LEADER_TIMEOUT_SECONDS 1.0
#define POLL_NS (200 * MC_MICROSECOND)

/* So few ranks read the table from the store, and open no connection for it. */
#define MAX_RANKS_WITHOUT_RELAY 16

typedef struct first_reply {
    int32_t hosts;
    int32_t members; /* of the host that this rank leads; otherwise 0 */
    /* On one host, rank 0's. */
    mc_segment_offer segment;
    mc_contact contact;
} first_reply;

typedef struct creation {
    mc_comm *comm;
    mc_bootstrap bootstrap;
    mc_rank_info info;
    first_reply reply;
    mc_peer_infos table, addresses; /* across hosts */
    rt_segment *segment;            /* until the communicator has it */
    mc_peer *leader;                /* of this host, if the segment came from there */
} creation;

static mc_status make_segment(creation *job, int members, size_t extra_bytes) {
    mc_status status = mc_from_transport(
        rt_segment_create(mc_shm_layout(members).bytes + extra_bytes, &job->segment));
    if (status == MC_OK)
        job->info.segment =
            (mc_segment_offer){rt_segment_id(job->segment), rt_segment_ref(job->segment)};
    return status;
}

/* On one host, the ranks' contacts end the segment. */
static char *contact_in(const rt_segment *segment, int rank, int size) {
    return (char *)rt_segment_data(segment) + rt_segment_bytes(segment) -
           (size_t)(size - rank) * sizeof(mc_contact);
}

/* ---- The first round ---- */

static mc_status decide(void *context, const mc_peer_infos *infos) {
    creation *job = context;
    int size = job->bootstrap.size;
    mc_status status = mc_place_ranks(job->comm, infos, 0, size, job->bootstrap.epoch);
    if (status != MC_OK || job->comm->port)
        return status;
    status = make_segment(job, size, (size_t)size * sizeof(mc_contact));
    for (int rank = 0; rank < size && status == MC_OK; rank++) {
        mc_contact contact = mc_rank_info_at(infos, rank).contact;
        memcpy(contact_in(job->segment, rank, size), &contact, sizeof contact);
    }
    return status;
}

static void reply_to(void *context, int rank, void *body) {
    const creation *job = context;
    const mc_topology *topology = &job->comm->topology;
    first_reply reply = {.hosts = topology->hosts};
    if (topology->local_of[rank] == 0)
        reply.members = mc_topology_count(topology, topology->host_of[rank]);
    if (topology->hosts == 1) {
        reply.segment = job->info.segment;
        reply.contact = job->info.contact;
    }
    memcpy(body, &reply, sizeof reply);
}

static mc_status first_round(creation *job, const mc_config *config) {
    mc_status status = mc_comm_new(config, &job->comm);
    if (status == MC_OK)
        status = mc_rank_info_init(&job->info, config, job->comm->process);
    job->bootstrap.delivery = (mc_delivery){.context = job,
                                            .decide = decide,
                                            .reply_to = reply_to,
                                            .reply = &job->reply,
                                            .reply_bytes = sizeof job->reply};
    mc_peer_infos infos;
    status = mc_bootstrap_round(&job->bootstrap, status, &job->info, mc_rank_info_bytes(&job->info),
                                &infos);
    mc_peer_infos_free(&infos);
    return status;
}

static mc_status place_on_one_host(const creation *job) {
    const mc_bootstrap *bootstrap = &job->bootstrap;
    static const uint64_t host_ids[MC_MAX_RANKS_PER_HOST];
    return bootstrap->rank == 0 ? MC_OK
                                : mc_join_topology(job->comm, bootstrap->rank, bootstrap->size,
                                                   host_ids, bootstrap->epoch);
}

/* ---- The second round ---- */

static void send_table_to(const mc_comm *comm, int rank, const mc_peer_infos *table) {
    mc_table_send(comm->port, rank, mc_rank_info_at(table, rank).address, table);
}

/* It crosses into each host once: along a tree of the hosts' leaders, and then one of each host's
 * members. The largest subtree goes first. */
static void send_table(void *context, const mc_peer_infos *table) {
    const mc_comm *comm = ((creation *)context)->comm;
    const mc_topology *topology = &comm->topology;
    int host = topology->host_of[comm->rank], local = topology->local_of[comm->rank];
    for (int distance = MC_MAX_RANKS; distance > 0 && local == 0; distance /= 2) {
        int child = mc_tree_child(host, topology->hosts, distance);
        if (child >= 0)
            send_table_to(comm, mc_topology_member(topology, child, 0), table);
    }
    for (int distance = MC_MAX_RANKS_PER_HOST; distance > 0; distance /= 2) {
        int child = mc_tree_child(local, mc_join_members(comm), distance);
        if (child >= 0)
            send_table_to(comm, mc_topology_member(topology, host, child), table);
    }
}

static bool receive_table(void *context, int64_t deadline, mc_peer_infos *table) {
    return mc_table_receive(((creation *)context)->comm->port, deadline, table);
}

static mc_status second_round(creation *job) {
    mc_comm *comm = job->comm;
    mc_bootstrap *bootstrap = &job->bootstrap;
    int rank = bootstrap->rank, size = bootstrap->size;
    mc_status status = rank == 0 ? MC_OK : mc_join_port(comm, rank, size, bootstrap->epoch);
    if (status == MC_OK && job->reply.members)
        status = make_segment(job, job->reply.members, 0);
    if (status == MC_OK)
        mc_rank_info_set_address(&job->info, comm->port->worker);
    bool relays = size > MAX_RANKS_WITHOUT_RELAY;
    bootstrap->delivery =
        relays ? (mc_delivery){.context = job, .send = send_table, .receive = receive_table}
               : (mc_delivery){0};
    status = mc_bootstrap_round(bootstrap, status, &job->info, mc_rank_info_bytes(&job->info),
                                &job->table);
    if (status == MC_OK && rank != 0)
        status = mc_place_ranks(comm, &job->table, rank, size, bootstrap->epoch);
    if (status == MC_OK && rank != 0 && relays)
        send_table(job, &job->table);
    if (status != MC_OK)
        return status;
    mc_rank_info leader = mc_rank_info_at(&job->table, mc_join_leader(comm));
    job->reply.segment = leader.segment;
    job->reply.contact = leader.contact;
    return mc_addresses_of(&job->table, size, &job->addresses);
}

/* ---- Joining the host ---- */

static mc_status fetch_segment(creation *job) {
    mc_comm *comm = job->comm;
    int64_t deadline = job->bootstrap.deadline;
    mc_contact *contact = &job->reply.contact;
    const mc_segment_offer *offer = &job->reply.segment;
    contact->address[sizeof contact->address - 1] = '\0';
    mc_status status = MC_PEER_FAILED;
    for (int tries = 0; tries < MC_TRIES_A_PEER && status == MC_PEER_FAILED; tries++)
        status =
            mc_peer_acquire(comm->process, contact, mc_join_members(comm), deadline, &job->leader);
    /* Rank 0 may have a connection to the store for each rank, and no descriptors for more. */
    if (status == MC_OK &&
        (!job->leader->is_attached || rt_segment_attach(job->leader->endpoint, offer->id,
                                                        &offer->file, &job->segment) != RT_OK)) {
        rt_status opened = mc_peer_open_segment(job->leader, offer->id, deadline, &job->segment);
        status = opened == RT_ACCESS_DENIED ? MC_PEER_FAILED : mc_from_transport(opened);
    }
    return status == MC_OK ? MC_OK : mc_join_unreachable(comm, mc_join_leader(comm), status);
}

static mc_status map_segment(creation *job) {
    rt_segment *segment = job->segment;
    job->segment = NULL;
    return mc_join_segment(job->comm, segment, &job->addresses);
}

static mc_contact contact_of(const creation *job, int member) {
    const mc_shm *shm = job->comm->shm;
    if (job->comm->port)
        return mc_rank_info_at(&job->table, shm->members[member]).contact;
    mc_contact contact;
    memcpy(&contact, contact_in(shm->segment, member, shm->size), sizeof contact);
    return contact;
}

static mc_status join_host(creation *job) {
    mc_comm *comm = job->comm;
    mc_status status = job->segment ? MC_OK : fetch_segment(job);
    if (status == MC_OK)
        status = map_segment(job);
    for (int member = 0; status == MC_OK && member < comm->shm->size; member++) {
        mc_contact contact = contact_of(job, member);
        status = MC_PEER_FAILED;
        for (int tries = 0; tries < MC_TRIES_A_PEER && status == MC_PEER_FAILED; tries++)
            status = mc_join_connect(comm, member, &contact, job->bootstrap.deadline);
    }
    if (status != MC_OK)
        return status;
    mc_join_announce(comm);
    return mc_join_finish(comm, job->bootstrap.deadline, NULL);
}

static bool has_segment(const mc_shm *shm, int member) {
    return atomic_load(&shm->header->ctrls[member].position) != 0;
}

/* If the host's leader dies before it has joined, blame it, and not the ranks that could not
 * connect to it. */
static void suspect_leader(const creation *job, mc_error *error) {
    const mc_comm *comm = job->comm;
    if (!job->leader || !comm->shm->header)
        return;
    /* The leader may still be waiting for acks, but not past the deadline. */
    int64_t soonest = rt_deadline(LEADER_TIMEOUT_SECONDS);
    int64_t latest = rt_deadline(MC_ACK_TIMEOUT_SECONDS + LEADER_TIMEOUT_SECONDS);
    int64_t end = job->bootstrap.deadline;
    if (end < soonest)
        end = soonest;
    if (end > latest)
        end = latest;
    for (; rt_now() < end; mc_sleep(POLL_NS)) {
        bool is_gone =
            rt_endpoint_status(job->leader->endpoint) != RT_OK || mc_peer_has_closed(job->leader);
        if (has_segment(comm->shm, 0))
            return;
        if (is_gone) {
            mc_error_recall(error, mc_join_unreachable(comm, mc_join_leader(comm), MC_PEER_FAILED));
            return;
        }
    }
}

static bool all_have_segment(const mc_shm *shm, const mc_ranks *culprits) {
    for (int member = 1; member < shm->size; member++)
        if (!has_segment(shm, member) && !mc_ranks_has(culprits, shm->members[member]))
            return false;
    return true;
}

/* Passes a failure on, since a rank that just left would be blamed in place of the culprit. The
 * leader stays until the others can read the error from the segment. A rank that has no segment
 * makes one of its own, so that it can break the communicator and tell the other hosts. */
static void pass_on(creation *job, const mc_error *error) {
    mc_comm *comm = job->comm;
    mc_shm *shm = comm->shm;
    if (!shm->header && comm->port && mc_shm_create(mc_join_members(comm), &job->segment) == MC_OK)
        map_segment(job);
    if (!shm->header)
        return;
    mc_break(comm, error);
    int64_t end = rt_deadline(LEADER_TIMEOUT_SECONDS);
    while (shm->rank == 0 && !all_have_segment(shm, &error->culprits) && rt_now() < end)
        mc_sleep(POLL_NS);
}

static mc_status create(creation *job, const mc_config *config) {
    mc_status status = first_round(job, config);
    if (status != MC_OK)
        return status;
    bool has_one_host = job->reply.hosts == 1 && job->bootstrap.size <= MC_MAX_RANKS_PER_HOST;
    status = has_one_host ? place_on_one_host(job) : second_round(job);
    if (status != MC_OK)
        return status;
    mc_error error;
    mc_error_recall(&error, join_host(job));
    if (error.status == MC_PEER_FAILED)
        suspect_leader(job, &error);
    if (error.status != MC_OK)
        pass_on(job, &error);
    mc_peer_release(job->leader);
    return error.status == MC_OK ? MC_OK : mc_raise(&error);
}

mc_status mc_comm_create(const mc_store *store, int rank, int size, const mc_comm_options *options,
                         mc_comm **comm) {
    mc_config config;
    mc_status status = mc_check_creation("comm_create", size, MC_MAX_RANKS, options, comm, &config);
    if (status != MC_OK)
        return status;
    if (rank < 0 || rank >= size)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_create: rank %d is not from 0 to %d", rank,
                       size - 1);
    mc_store known;
    if (rt_copy_options(store, &known, sizeof known, "mc_store") != RT_OK)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_create: %s", rt_last_error());
    if (!known.set || !known.get)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_create: the store, or its set or get, is NULL");
    rt_settings settings;
    status = mc_from_transport(rt_settings_load(&settings));
    if (status != MC_OK)
        return status;

    creation job = {.bootstrap = {.store = &known,
                                  .name = config.name,
                                  .rank = rank,
                                  .size = size,
                                  .timeout = config.timeout,
                                  .deadline = rt_deadline(config.timeout),
                                  .secret = settings.job_secret}};
    status = create(&job, &config);
    rt_segment_close(job.segment);
    mc_peer_infos_free(&job.table);
    mc_peer_infos_free(&job.addresses);
    if (status != MC_OK)
        return mc_comm_discard(job.comm, status);
    *comm = job.comm;
    return MC_OK;
}

mc_status mc_comm_from_env(const mc_comm_options *options, mc_comm **comm) {
    mc_config config;
    mc_store *store;
    int rank, size;
    mc_status status = mc_check_creation("comm_from_env", 1, 1, options, comm, &config);
    if (status == MC_OK)
        status = mc_store_from_env(&store, &rank, &size);
    if (status != MC_OK)
        return status;
    status = mc_comm_create(store, rank, size, options, comm);
    mc_store_close(store);
    return status;
}

/* ---- All ranks in this process ---- */

static mc_status join_locally(mc_comm *comm, const mc_comm *leader, int64_t deadline) {
    mc_peer_infos addresses = {0};
    mc_status status = MC_OK;
    if (comm->port) {
        addresses.data = strdup(rt_address(comm->port->worker->transport));
        addresses.offsets = calloc((size_t)comm->size + 1, sizeof *addresses.offsets);
        if (!addresses.data || !addresses.offsets)
            status = mc_fail(MC_OUT_OF_MEMORY, "comm_create_local: out of memory");
    }
    rt_segment *segment = NULL;
    if (status == MC_OK && comm == leader)
        status = mc_shm_create(comm->topology.most, &segment);
    else if (status == MC_OK)
        status = mc_from_transport(mc_peer_open_segment(
            leader->peers[0], rt_segment_id(leader->shm->segment), deadline, &segment));
    if (status == MC_OK)
        status = mc_join_segment(comm, segment, &addresses);
    mc_peer_infos_free(&addresses);
    for (int member = 0; status == MC_OK && member < comm->shm->size; member++)
        status = mc_join_connect(comm, member, &comm->process->contact, deadline);
    if (status == MC_OK)
        mc_join_announce(comm);
    return status;
}

mc_status mc_comm_create_local(int size, const mc_comm_options *options, mc_comm **comms) {
    mc_config config;
    uint64_t id, host_ids[MC_MAX_RANKS_PER_HOST];
    mc_status status = mc_check_creation("comm_create_local", size, MC_MAX_RANKS_PER_HOST, options,
                                         comms, &config);
    if (status == MC_OK)
        status = mc_from_transport(rt_random(&id, sizeof id));
    if (status != MC_OK)
        return status;
    int64_t deadline = mc_deadline_within_process(rt_deadline(config.timeout));
    for (int rank = 0; rank < size; rank++) {
        comms[rank] = NULL;
        host_ids[rank] = mc_isolates_ranks(config.forced_provider) ? (uint64_t)rank : 0;
    }
    for (int rank = 0; rank < size && status == MC_OK; rank++) {
        status = mc_comm_new(&config, &comms[rank]);
        if (status == MC_OK)
            status = mc_join_topology(comms[rank], rank, size, host_ids, id);
        if (status == MC_OK)
            status = join_locally(comms[rank], comms[mc_join_leader(comms[rank])], deadline);
    }
    for (int rank = 0; rank < size && status == MC_OK; rank++)
        status = mc_join_finish(comms[rank], deadline, NULL);
    for (int rank = 0; rank < size && status != MC_OK; rank++) {
        mc_comm_discard(comms[rank], status);
        comms[rank] = NULL;
    }
    return status;
}
