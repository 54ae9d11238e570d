/* Creating a communicator. A first bootstrap round tells the ranks who shares a host. If there are
 * several hosts, a second gives them each host's segment and each rank's network address. */
#include "api/comm/join.h"

#include "api/bootstrap/bootstrap.h"
#include "leaves/topology/host_identity.h"
#include "leaves/util/sleep.h"

#include <stdlib.h>
#include <string.h>

#define LEADER_TIMEOUT_SECONDS 1.0
#define POLL_NS (200 * MC_MICROSECOND)

typedef struct first_info {
    uint64_t host;
    uint64_t segment_id; /* rank 0's, made in case one host holds them all */
    int32_t forced_provider, algorithm;
    mc_contact contact; /* cut off after its address */
} first_info;

typedef struct creation {
    mc_comm *comm;
    mc_bootstrap bootstrap;
    mc_peer_infos first, second;
    rt_segment *segment; /* until the communicator has it */
    uint64_t segment_id;
    mc_peer *leader; /* of this host, if the segment came from there */
} creation;

/* A forced network provider is used even within a host, so each rank then counts as its own
 * host. */
static bool isolates_ranks(int forced_provider) {
    return forced_provider && forced_provider != RT_PROVIDER_SHM;
}

static first_info first_info_of(const creation *job, int rank) {
    first_info info = {0};
    const size_t *offsets = job->first.offsets + rank;
    memcpy(&info, job->first.data + offsets[0], mc_min(offsets[1] - offsets[0], sizeof info - 1));
    return info;
}

static mc_status first_round(creation *job, const mc_config *config) {
    mc_bootstrap *bootstrap = &job->bootstrap;
    first_info info = {.forced_provider = config->forced_provider, .algorithm = config->algorithm};
    mc_status status = mc_comm_new(config, &job->comm);
    if (status == MC_OK)
        status = mc_host_identity(&info.host);
    if (status == MC_OK && bootstrap->rank == 0 && bootstrap->size <= MC_MAX_RANKS_PER_HOST)
        status = mc_shm_create(bootstrap->size, &job->segment);
    if (status == MC_OK)
        info.contact = job->comm->process->contact;
    info.segment_id = job->segment ? rt_segment_id(job->segment) : 0;
    size_t bytes = offsetof(first_info, contact.address) + strlen(info.contact.address);
    return mc_bootstrap_round(bootstrap, status, &info, bytes, &job->first);
}

static const char *provider_setting(int64_t provider) {
    return provider ? rt_provider_name((rt_provider)provider) : "auto";
}

static mc_status place_ranks(creation *job) {
    int size = job->bootstrap.size;
    first_info leader = first_info_of(job, 0);
    job->segment_id = leader.segment_id;
    uint64_t *host_ids = calloc((size_t)size, sizeof *host_ids);
    mc_status status = host_ids ? MC_OK : mc_out_of_memory();
    for (int rank = 0; host_ids && rank < size && status == MC_OK; rank++) {
        first_info info = first_info_of(job, rank);
        host_ids[rank] = isolates_ranks(info.forced_provider) ? (uint64_t)rank : info.host;
        if (info.algorithm != leader.algorithm)
            status = mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                              "creating \"%s\": MESHCOMMS_ALGO is %s on rank %d, and %s on rank 0",
                              job->bootstrap.name, mc_algorithm_name(info.algorithm), rank,
                              mc_algorithm_name(leader.algorithm));
        if (info.forced_provider == leader.forced_provider)
            continue;
        status = mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                          "creating \"%s\": MESHCOMMS_TRANSPORT is %s on rank %d, and %s on rank 0",
                          job->bootstrap.name, provider_setting(info.forced_provider), rank,
                          provider_setting(leader.forced_provider));
    }
    if (status == MC_OK)
        status =
            mc_join_topology(job->comm, job->bootstrap.rank, size, host_ids, job->bootstrap.epoch);
    free(host_ids);
    return status;
}

/* The info is the rank's address, and then the id of the segment that it has made, if any. */
static mc_status second_round(creation *job, mc_status status) {
    mc_comm *comm = job->comm;
    rt_segment_close(job->segment);
    job->segment = NULL;
    int leader = mc_join_leader(comm);
    if (status == MC_OK && leader == comm->rank)
        status = mc_shm_create(mc_topology_count(&comm->topology, comm->topology.host_of[leader]),
                               &job->segment);
    char info[RT_MAX_ADDRESS + sizeof job->segment_id];
    const char *address = status == MC_OK ? rt_address(comm->port->worker->transport) : "";
    size_t length = strlen(address) + 1;
    job->segment_id = job->segment ? rt_segment_id(job->segment) : 0;
    memcpy(info, address, length);
    memcpy(info + length, &job->segment_id, sizeof job->segment_id);
    status = mc_bootstrap_round(&job->bootstrap, status, info, length + sizeof job->segment_id,
                                &job->second);
    if (status == MC_OK)
        memcpy(&job->segment_id,
               job->second.data + job->second.offsets[leader + 1] - sizeof job->segment_id,
               sizeof job->segment_id);
    return status;
}

static mc_status fetch_segment(creation *job) {
    mc_comm *comm = job->comm;
    int64_t deadline = job->bootstrap.deadline;
    first_info info = first_info_of(job, mc_join_leader(comm));
    mc_status status = MC_PEER_FAILED;
    for (int tries = 0; tries < MC_TRIES_A_PEER && status == MC_PEER_FAILED; tries++)
        status = mc_peer_acquire(comm->process, &info.contact, deadline, &job->leader);
    if (status == MC_OK) {
        rt_status opened =
            mc_peer_open_segment(job->leader, job->segment_id, deadline, &job->segment);
        status = opened == RT_ACCESS_DENIED ? MC_PEER_FAILED : mc_from_transport(opened);
    }
    return status == MC_OK ? MC_OK : mc_join_unreachable(comm, mc_join_leader(comm), status);
}

static mc_status map_segment(creation *job) {
    rt_segment *segment = job->segment;
    job->segment = NULL;
    return mc_join_segment(job->comm, segment, &job->second);
}

static mc_status join_host(creation *job) {
    mc_comm *comm = job->comm;
    mc_status status = job->segment ? MC_OK : fetch_segment(job);
    if (status == MC_OK)
        status = map_segment(job);
    for (int member = 0; status == MC_OK && member < comm->shm->size; member++) {
        first_info info = first_info_of(job, comm->shm->members[member]);
        status = MC_PEER_FAILED;
        for (int tries = 0; tries < MC_TRIES_A_PEER && status == MC_PEER_FAILED; tries++)
            status = mc_join_connect(comm, member, &info.contact, job->bootstrap.deadline);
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
        bool is_gone = rt_endpoint_status(job->leader->endpoint) != RT_OK;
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
    int members = mc_topology_count(&comm->topology, comm->topology.host_of[comm->rank]);
    if (!shm->header && comm->port && mc_shm_create(members, &job->segment) == MC_OK)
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
    mc_comm *comm = job->comm;
    status = place_ranks(job);
    if (comm->topology.hosts > 1)
        status = second_round(job, status);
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
    mc_peer_infos_free(&job.first);
    mc_peer_infos_free(&job.second);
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
        host_ids[rank] = isolates_ranks(config.forced_provider) ? (uint64_t)rank : 0;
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
