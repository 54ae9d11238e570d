/* Creating a communicator through a store, which carries O(n log n) bytes for n ranks.
 *
 * In a first round, rank 0 learns who shares a host. It tells all ranks that, and each host's
 * leader its members' contacts, which the leader puts in the host's segment. On one host that is
 * all. Otherwise a second round gathers the ranks' network addresses, and gives each rank those
 * that its directory starts with. */
#include "api/bootstrap/bootstrap.h"
#include "api/comm/rank_info.h"
#include "leaves/topology/host_map.h"
#include "leaves/util/grow.h"
#include "leaves/util/sleep.h"

#include <stdlib.h>
#include <string.h>

#define LEADER_TIMEOUT_SECONDS 1.0
#define POLL_NS (200 * MC_MICROSECOND)
#define MAX_NEIGHBOURS 28

/* The start of each reply. Across hosts, contacts follow in a leader's first, and a list of
 * addresses in the second. */
typedef struct reply_head {
    int32_t hosts, replicas, expects_rdma;
    int32_t leader, members; /* of this rank's host */
    /* The leader's, in the last round. */
    mc_segment_offer segment;
    mc_contact contact;
} reply_head;

_Static_assert(1 << MAX_NEIGHBOURS / 2 >= MC_MAX_RANKS, "there are two at each power of two");
_Static_assert(sizeof(reply_head) + MAX_NEIGHBOURS * MC_MAX_LIST_ITEM <= MC_MAX_REPLY_BYTES &&
                   sizeof(reply_head) + MC_MAX_RANKS_PER_HOST * sizeof(mc_contact) <=
                       MC_MAX_REPLY_BYTES,
               "a reply fits");

/* The second round's tables. */
enum {
    OF_ALL,
    OF_REPLICAS
};

typedef struct creation {
    mc_comm *comm;
    mc_bootstrap bootstrap;
    mc_rank_info info;
    mc_reply *reply;
    mc_shared_table table;
    reply_head head;     /* zeros if the last round has failed on every rank */
    rt_segment *segment; /* until the communicator has it */
    mc_peer *leader;     /* of this host, if the segment came from there */
} creation;

static mc_status make_segment(creation *job, int members) {
    size_t bytes = mc_shm_layout(members).bytes + (size_t)members * sizeof(mc_contact);
    mc_status status = mc_from_transport(rt_segment_create(bytes, &job->segment));
    if (status == MC_OK)
        job->info.segment =
            (mc_segment_offer){rt_segment_id(job->segment), rt_segment_ref(job->segment)};
    return status;
}

/* The members' contacts end the segment. */
static char *contacts_in(const rt_segment *segment, int members) {
    return (char *)rt_segment_data(segment) + rt_segment_bytes(segment) -
           (size_t)members * sizeof(mc_contact);
}

/* ---- Rank 0's part of the rounds ---- */

static size_t write_contacts(const mc_topology *topology, const mc_peer_infos *infos, int host,
                             char *to) {
    size_t bytes = 0;
    for (int member = 0; member < mc_topology_count(topology, host); member++) {
        mc_rank_info info = mc_rank_info_at(infos, mc_topology_member(topology, host, member));
        memcpy(to + bytes, &info.contact, sizeof info.contact);
        bytes += sizeof info.contact;
    }
    return bytes;
}

static void write_head(const creation *job, const mc_peer_infos *infos, int rank, mc_reply *reply) {
    const mc_comm *comm = job->comm;
    int host = comm->topology.host_of[rank], leader = mc_topology_member(&comm->topology, host, 0);
    mc_rank_info info = leader ? mc_rank_info_at(infos, leader) : job->info;
    reply_head head;
    memset(&head, 0, sizeof head);
    head.hosts = comm->topology.hosts;
    head.replicas = mc_whole(comm)->replicas;
    head.expects_rdma = comm->port && comm->port->expects_rdma;
    head.leader = leader;
    head.members = mc_topology_count(&comm->topology, host);
    head.segment = info.segment;
    head.contact = info.contact;
    memcpy(reply->body, &head, sizeof head);
    reply->bytes = sizeof head;
}

static mc_status place_ranks(void *context, const mc_peer_infos *infos, mc_shared_table *tables) {
    creation *job = context;
    mc_comm *comm = job->comm;
    int size = job->bootstrap.size;
    if (!mc_whole(comm)->replicas)
        mc_whole(comm)->replicas = mc_usual_replicas(size);
    mc_status status = mc_place_ranks(comm, infos, 0, size, job->bootstrap.epoch);
    if (status != MC_OK)
        return status;
    if (!comm->port) {
        status = make_segment(job, size);
        if (status == MC_OK)
            write_contacts(&comm->topology, infos, 0, contacts_in(job->segment, size));
        return status;
    }
    uint16_t *words = malloc((size_t)size * sizeof *words);
    if (!words)
        return mc_out_of_memory();
    size_t count = mc_host_map_encode(comm->topology.host_of, size, words);
    tables[0] = (mc_shared_table){(char *)words, count * sizeof *words};
    return MC_OK;
}

static void tell_place(void *context, const mc_peer_infos *infos, int rank, mc_reply *reply) {
    const creation *job = context;
    const mc_topology *topology = &job->comm->topology;
    write_head(job, infos, rank, reply);
    if (topology->hosts > 1 && topology->local_of[rank] == 0)
        reply->bytes += (uint32_t)write_contacts(topology, infos, topology->host_of[rank],
                                                 reply->body + reply->bytes);
}

static mc_status list_addresses(void *context, const mc_peer_infos *infos,
                                mc_shared_table *tables) {
    mc_port *port = ((creation *)context)->comm->port;
    size_t capacities[MC_TABLES] = {0};
    port->expects_rdma = true;
    for (int rank = 0; rank < port->size; rank++) {
        mc_rank_info info = mc_rank_info_at(infos, rank);
        port->expects_rdma &= mc_address_expects_rdma(info.address);
        bool has_clients = port->directory.replicas < port->size && mc_is_replica(port, rank);
        for (int index = OF_ALL; index <= (has_clients ? OF_REPLICAS : OF_ALL); index++) {
            mc_shared_table *table = &tables[index];
            if (!mc_grow(&table->data, &capacities[index], table->bytes + MC_MAX_LIST_ITEM, 1))
                return mc_out_of_memory();
            table->bytes += mc_list_address(table->data + table->bytes, rank, info.address);
        }
    }
    return MC_OK;
}

static void tell_addresses(void *context, const mc_peer_infos *infos, int rank, mc_reply *reply) {
    const creation *job = context;
    const mc_port *port = job->comm->port;
    write_head(job, infos, rank, reply);
    if (mc_is_replica(port, rank))
        return;
    reply->table = OF_REPLICAS;
    for (int i = 0, peer; (peer = mc_neighbour(rank, port->size, i)) >= 0; i++)
        if (!mc_is_replica(port, peer))
            reply->bytes += (uint32_t)mc_list_address(reply->body + reply->bytes, peer,
                                                      mc_rank_info_at(infos, peer).address);
}

/* ---- Every rank's part ---- */

static bool fits_topology(const reply_head *head, const mc_comm *comm) {
    return head->hosts == comm->topology.hosts && head->leader == mc_join_leader(comm) &&
           head->members == mc_join_members(comm);
}

static mc_status run_round(creation *job, mc_status own, mc_delivery delivery) {
    bool is_first = job->bootstrap.round == 0;
    free(job->table.data);
    mc_status status =
        mc_bootstrap_round(&job->bootstrap, own, &job->info, mc_rank_info_bytes(&job->info),
                           &delivery, job->reply, &job->table);
    reply_head head = {0};
    if (job->reply && job->reply->bytes >= sizeof head)
        memcpy(&head, job->reply->body, sizeof head);
    bool is_sound = head.hosts >= 1 && head.replicas >= 1 && head.members >= 1 &&
                    head.members <= MC_MAX_RANKS_PER_HOST &&
                    (head.hosts > 1 || (head.members == job->bootstrap.size && head.leader == 0)) &&
                    (is_first || fits_topology(&head, job->comm));
    job->head = is_sound ? head : (reply_head){0};
    return is_sound || status != MC_OK
               ? status
               : mc_fail(MC_SYSTEM_ERROR, "creating \"%s\": the store has damaged rank 0's reply",
                         job->bootstrap.name);
}

static mc_status take_place(const creation *job) {
    const mc_bootstrap *bootstrap = &job->bootstrap;
    if (bootstrap->rank == 0)
        return MC_OK;
    mc_whole(job->comm)->replicas = job->head.replicas;
    uint64_t *host_ids = calloc((size_t)bootstrap->size, sizeof *host_ids);
    if (!host_ids)
        return mc_out_of_memory();
    mc_status status =
        job->head.hosts == 1 ||
                mc_host_map_decode((const uint16_t *)job->table.data,
                                   job->table.bytes / sizeof(uint16_t), bootstrap->size, host_ids)
            ? mc_join_topology(job->comm, bootstrap->rank, bootstrap->size, host_ids,
                               bootstrap->epoch)
            : mc_fail(MC_SYSTEM_ERROR, "the store has damaged the map of hosts");
    free(host_ids);
    return status != MC_OK || fits_topology(&job->head, job->comm)
               ? status
               : mc_fail(MC_SYSTEM_ERROR, "the store has damaged the map of hosts, or the reply");
}

/* `own` is this rank's status so far. */
static mc_status second_round(creation *job, mc_status own) {
    mc_comm *comm = job->comm;
    const char *rest = job->reply->body + sizeof job->head;
    int members = job->head.members;
    if (own == MC_OK && job->head.leader == comm->rank &&
        (own = make_segment(job, members)) == MC_OK)
        memcpy(contacts_in(job->segment, members), rest, (size_t)members * sizeof(mc_contact));
    if (own == MC_OK)
        mc_rank_info_set_address(&job->info, comm->port->worker);
    mc_status status = run_round(job, own, (mc_delivery){job, list_addresses, tell_addresses});
    if (status != MC_OK)
        return status;
    comm->port->expects_rdma = job->head.expects_rdma;
    status = mc_directory_add_list(comm->port, rest, job->reply->bytes - sizeof job->head);
    return status == MC_OK ? mc_directory_add_list(comm->port, job->table.data, job->table.bytes)
                           : status;
}

/* ---- Joining the host ---- */

static mc_status fetch_segment(creation *job) {
    mc_comm *comm = job->comm;
    int64_t deadline = job->bootstrap.deadline;
    mc_contact *contact = &job->head.contact;
    const mc_segment_offer *offer = &job->head.segment;
    contact->address[sizeof contact->address - 1] = '\0';
    mc_status status = MC_PEER_FAILED;
    mc_peer_release(job->leader);
    mc_peer *leader = NULL;
    for (int tries = 0; tries < MC_TRIES_A_PEER && status == MC_PEER_FAILED; tries++)
        status = mc_peer_acquire(comm->process, contact, job->head.members, deadline, &leader);
    job->leader = leader;
    /* Rank 0 may have a connection to the store for each rank, and no descriptors for more. */
    if (status == MC_OK &&
        (!job->leader->is_attached || rt_segment_attach(job->leader->endpoint, offer->id,
                                                        &offer->file, &job->segment) != RT_OK)) {
        rt_status opened = mc_peer_open_segment(job->leader, offer->id, deadline, &job->segment);
        status = opened == RT_ACCESS_DENIED ? MC_PEER_FAILED : mc_from_transport(opened);
    }
    return status == MC_OK ? MC_OK : mc_join_unreachable(comm, job->head.leader, status);
}

static mc_status map_segment(creation *job) {
    rt_segment *segment = job->segment;
    job->segment = NULL;
    return mc_join_segment(job->comm, segment);
}

static mc_contact contact_of(const creation *job, int member) {
    const mc_shm *shm = job->comm->shm;
    mc_contact contact;
    memcpy(&contact, contacts_in(shm->segment, shm->size) + (size_t)member * sizeof contact,
           sizeof contact);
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

/* For a rank on one host that has had no memory for its topology. */
static void break_unplaced(creation *job, const mc_error *error) {
    mc_comm *comm = job->comm;
    comm->shared = rt_segment_data(job->segment);
    comm->local_rank = job->bootstrap.rank;
    comm->local_size = job->bootstrap.size;
    mc_break(comm, error);
    comm->shared = NULL;
}

/* Passes a failure on, since a rank that just left would be blamed in place of the culprit, or only
 * at the deadline. The leader stays until the others can read the error from the segment. A rank
 * that cannot get that makes one of its own, so that it can break the communicator and tell the
 * other hosts. */
static void pass_on(creation *job, const mc_error *error) {
    mc_comm *comm = job->comm;
    mc_shm *shm = comm->shm;
    bool is_own = error->status != MC_PEER_FAILED && error->status != MC_TIMEOUT;
    if (!shm->header && !job->segment && is_own)
        fetch_segment(job);
    if (!shm->header && !job->segment && comm->port)
        mc_shm_create(job->head.members, &job->segment);
    if (job->segment && !comm->topology.host_of)
        break_unplaced(job, error);
    else if (job->segment)
        map_segment(job);
    if (!shm->header)
        return;
    mc_break(comm, error);
    int64_t end = rt_deadline(LEADER_TIMEOUT_SECONDS);
    while (shm->rank == 0 && !all_have_segment(shm, &error->culprits) && rt_now() < end)
        mc_sleep(POLL_NS);
}

static mc_status create(creation *job, const mc_config *config) {
    mc_status status = mc_comm_new(config, &job->comm);
    if (status == MC_OK)
        status = mc_rank_info_init(&job->info, config, job->comm->process);
    if (status == MC_OK && !(job->reply = malloc(sizeof *job->reply)))
        status = mc_out_of_memory();
    status = run_round(job, status, (mc_delivery){job, place_ranks, tell_place});
    if (status == MC_OK)
        status = take_place(job);
    if (job->head.hosts > 1)
        status = second_round(job, status);
    if (!job->head.hosts)
        return status;
    mc_error error;
    if (status == MC_OK)
        mc_error_recall(&error, join_host(job));
    else
        mc_error_of_rank(&error, status, job->bootstrap.rank, mc_creation_str(job->comm).text);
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

    creation job = {.bootstrap = {.store = &known,
                                  .name = config.name,
                                  .rank = rank,
                                  .size = size,
                                  .timeout = config.timeout,
                                  .deadline = rt_deadline(config.timeout),
                                  .secret = config.secret}};
    status = create(&job, &config);
    rt_segment_close(job.segment);
    free(job.reply);
    free(job.table.data);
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
    mc_status status = MC_OK;
    for (int rank = 0; comm->port && rank < comm->size && status == MC_OK; rank++)
        status = mc_directory_add(comm->port, rank, rt_address(comm->port->worker->transport));
    rt_segment *segment = NULL;
    if (status == MC_OK && comm == leader)
        status = mc_shm_create(comm->topology.most, &segment);
    else if (status == MC_OK)
        status = mc_from_transport(mc_peer_open_segment(
            leader->peers[0], rt_segment_id(leader->shm->segment), deadline, &segment));
    if (status == MC_OK)
        status = mc_join_segment(comm, segment);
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
    config.replicas = size;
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
