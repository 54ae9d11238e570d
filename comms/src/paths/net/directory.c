/* Any message here may be lost, even for want of memory: its asker tries again. */
#include "paths/net/port.h"

#include "leaves/util/hash.h"
#include "leaves/util/seal.h"

#include <rt/system.h>

#include <stdlib.h>
#include <string.h>

#define MIN_REPLICAS 32
#define REPLICAS_A_DOUBLING 4

/* Each silent replica gets this much longer than the one before. So a few stopped ones cost little,
 * and yet slow ones do not make every rank connect to all of them. */
#define RETRY_NS (50 * MC_MILLISECOND)
#define MAX_SILENCES 20

/* Ranks mostly leave together, so a replica waits this long before it sends anybody the table. */
#define LINGER_NS (250 * MC_MILLISECOND)
#define FLUSH_NS_A_BYTE 10

#define RANKS_A_LOOKUP 512
#define LIST_BYTES 8192
#define NO_ROUND UINT64_MAX /* keeps these keys apart from the bootstrap's */

/* ---- Who holds what ---- */

int mc_usual_replicas(int size) {
    int replicas = 0;
    for (int reach = 1; reach < size; reach *= 2)
        replicas += REPLICAS_A_DOUBLING;
    return replicas > MIN_REPLICAS ? replicas : MIN_REPLICAS;
}

static int first_of(const mc_port *port, int block) {
    return block * port->size / port->directory.replicas;
}

static int block_of(const mc_port *port, int rank) {
    return ((rank + 1) * port->directory.replicas - 1) / port->size;
}

/* One round of the hash leaves the draws of neighbouring blocks related. */
static uint64_t draw(const mc_port *port, int number) {
    return mc_hash_word(mc_hash_word(mc_hash_word(port->id, (uint64_t)number), 0), 0);
}

int mc_replica_of(const mc_port *port, int block) {
    int first = first_of(port, block), count = first_of(port, block + 1) - first;
    return block ? first + (int)(draw(port, block) % (uint64_t)count) : 0;
}

bool mc_is_replica(const mc_port *port, int rank) {
    return mc_replica_of(port, block_of(port, rank)) == rank;
}

size_t mc_list_address(char *to, int rank, const char *address) {
    uint16_t word = (uint16_t)rank;
    return (size_t)(stpcpy(mempcpy(to, &word, sizeof word), address) + 1 - to);
}

/* ---- Learning ---- */

bool mc_directory_learn(mc_port *port, int rank, const char *address) {
    mc_directory_entry *entry = &port->directory.entries[rank];
    if (entry->address || strnlen(address, RT_MAX_ADDRESS) == RT_MAX_ADDRESS)
        return true;
    entry->address = strdup(address);
    if (!entry->address)
        return false;
    port->directory.missing -= entry->is_wanted;
    entry->is_wanted = false;
    mc_conn *conn = port->conns[rank];
    if (conn) {
        rt_endpoint_resolve(conn->endpoint, address);
        conn->has_address = true;
    }
    return true;
}

static mc_status learn_list(mc_port *port, const char *list, size_t bytes) {
    for (size_t at = 0; at < bytes;) {
        uint16_t rank = UINT16_MAX;
        const char *address = NULL, *end = NULL;
        if (bytes - at > sizeof rank) {
            memcpy(&rank, list + at, sizeof rank);
            address = list + at + sizeof rank;
            end = memchr(address, '\0', bytes - at - sizeof rank);
        }
        if (!end || rank >= port->size)
            return mc_fail(MC_SYSTEM_ERROR, "a list of addresses is damaged");
        if (!mc_directory_learn(port, rank, address))
            return mc_out_of_memory();
        at = (size_t)(end + 1 - list);
    }
    return MC_OK;
}

mc_status mc_directory_add(mc_port *port, int rank, const char *address) {
    mc_worker_lock(port->worker);
    bool has_learnt = mc_directory_learn(port, rank, address);
    mc_worker_unlock(port->worker);
    return has_learnt ? MC_OK : mc_out_of_memory();
}

mc_status mc_directory_add_list(mc_port *port, const char *list, size_t bytes) {
    mc_worker_lock(port->worker);
    mc_status status = learn_list(port, list, bytes);
    mc_worker_unlock(port->worker);
    return status;
}

/* ---- Sending ---- */

/* Whether it has left, or its endpoint has failed, which the next message then opens again. */
static bool has_failed(mc_port *port, int rank) {
    mc_directory_entry *entry = &port->directory.entries[rank];
    if (!entry->endpoint || mc_endpoint_failure(entry->endpoint) == RT_OK)
        return entry->has_left || !entry->address;
    entry->has_left |= rt_endpoint_is_gone(entry->endpoint);
    mc_worker_release(port->worker, &entry->endpoint);
    return true;
}

static bool has_left(mc_port *port, int rank) {
    const mc_directory_entry *entry = &port->directory.entries[rank];
    return has_failed(port, rank) && (entry->has_left || !entry->address);
}

static void send_to(mc_port *port, int rank, mc_active_kind kind, const void *data, size_t bytes) {
    mc_directory_entry *entry = &port->directory.entries[rank];
    if (!has_left(port, rank))
        mc_worker_send(port->worker, &entry->endpoint, entry->address,
                       (mc_active_header){port->id, port->rank, rank, kind}, data, bytes);
}

/* A lookup is the sender's address, and then ranks. With none, it asks only whether the receiver is
 * still there. */
static void send_lookup(mc_port *port, int to, const uint16_t *ranks, size_t count) {
    char body[RT_MAX_ADDRESS + RANKS_A_LOOKUP * sizeof *ranks];
    char *end = stpcpy(body, rt_address(port->worker->transport)) + 1;
    if (count)
        end = mempcpy(end, ranks, count * sizeof *ranks);
    send_to(port, to, MC_ACTIVE_LOOKUP, body, (size_t)(end - body));
}

typedef struct sealed_list {
    uint64_t nonce;
    char body[LIST_BYTES + MC_SEAL_BYTES];
} sealed_list;

/* Addresses on their way to the ranks from `first` to before `end`. */
typedef struct outbox {
    int first, end;
    uint32_t bytes;
    sealed_list list;
} outbox;

static mc_seal_key key_of(const mc_port *port, int sender, uint64_t nonce) {
    return (mc_seal_key){port->directory.secret, (uint64_t)sender, nonce, NO_ROUND, port->id};
}

static void send_list(mc_port *port, outbox *out) {
    if (!out->bytes)
        return;
    out->list.nonce = port->directory.sealed++;
    mc_seal(key_of(port, port->rank, out->list.nonce), out->list.body, &out->bytes);
    for (int rank = out->first; rank < out->end; rank++)
        if (rank != port->rank)
            send_to(port, rank, MC_ACTIVE_ADDRESSES, &out->list,
                    offsetof(sealed_list, body) + out->bytes);
    out->bytes = 0;
}

/* Returns the bytes that it has added. */
static size_t add_to_list(mc_port *port, outbox *out, int rank) {
    const char *address = rank < port->size ? port->directory.entries[rank].address : NULL;
    if (out->bytes + MC_MAX_LIST_ITEM > LIST_BYTES)
        send_list(port, out);
    size_t bytes = address ? mc_list_address(out->list.body + out->bytes, rank, address) : 0;
    out->bytes += (uint32_t)bytes;
    return bytes;
}

/* ---- Looking up ---- */

static int common_divisor(int one, int other) {
    while (other) {
        int rest = one % other;
        one = other;
        other = rest;
    }
    return one;
}

/* Each rank goes through the blocks by a stride of its own, since neighbours fail together. */
static void move_on(mc_port *port) {
    mc_directory *directory = &port->directory;
    int stride = 1 + (int)(draw(port, ~port->rank) % (uint64_t)directory->replicas);
    while (common_divisor(stride, directory->replicas) != 1)
        stride++;
    directory->block = (directory->block + stride) % directory->replicas;
}

/* The one to ask, or -1 if none is left. */
static int choose_replica(mc_port *port) {
    for (int tries = 0; tries < port->directory.replicas; tries++, move_on(port)) {
        int replica = mc_replica_of(port, port->directory.block);
        if (replica != port->rank && !has_left(port, replica))
            return replica;
    }
    return -1;
}

/* Asks for those that are wanted among the ranks from `first` to before `end`. */
static void ask(mc_port *port, int first, int end) {
    int replica = choose_replica(port);
    uint16_t ranks[RANKS_A_LOOKUP];
    size_t count = 0;
    for (int rank = first; replica >= 0 && rank < end; rank++) {
        if (port->directory.entries[rank].is_wanted)
            ranks[count++] = (uint16_t)rank;
        if (count == RANKS_A_LOOKUP || (count && rank == end - 1)) {
            send_lookup(port, replica, ranks, count);
            count = 0;
        }
    }
}

static void restart_clock(mc_directory *directory) {
    directory->tries = directory->silences = 0;
    directory->retry_at = rt_now() + RETRY_NS;
    directory->lost_since = 0;
}

/* Returns whether it has yet to be asked for. */
static bool want(mc_directory *directory, int rank) {
    mc_directory_entry *entry = &directory->entries[rank];
    if (entry->address || entry->is_wanted)
        return false;
    if (directory->missing++ == 0)
        restart_clock(directory);
    return entry->is_wanted = true;
}

const char *mc_directory_find(mc_port *port, int rank) {
    if (want(&port->directory, rank))
        ask(port, rank, rank + 1);
    return port->directory.entries[rank].address;
}

void mc_directory_progress(mc_port *port) {
    mc_directory *directory = &port->directory;
    if (!directory->missing)
        return;
    int64_t now = rt_now();
    /* A replica that has died may take two tries to show as gone. */
    bool hurries = has_failed(port, mc_replica_of(port, directory->block)) &&
                   directory->tries < 2 * directory->replicas;
    if (!hurries && now < directory->retry_at && !directory->lost_since)
        return;
    move_on(port);
    if (choose_replica(port) < 0) {
        /* The table may still be on its way from the one that has left. */
        directory->lost_since = directory->lost_since ? directory->lost_since : now;
        directory->is_lost = now - directory->lost_since >= MC_GONE_AFTER_NS;
        return;
    }
    directory->tries++;
    directory->silences += !hurries && directory->silences < MAX_SILENCES;
    directory->retry_at = now + RETRY_NS * (1 + directory->silences);
    ask(port, 0, port->size);
}

/* ---- Arrivals ---- */

static void answer(mc_worker *worker, mc_port *port, const mc_active_header *header,
                   const rt_message *message) {
    const char *asker = message->data,
               *end = message->bytes ? memchr(asker, '\0', message->bytes) : NULL;
    if (!end++)
        return;
    size_t count = (message->bytes - (size_t)(end - asker)) / sizeof(uint16_t);
    if (!port || (!count && port->directory.leaving_since)) {
        mc_worker_answer(worker, asker, header, MC_ACTIVE_NO_DIRECTORY, NULL, 0);
        return;
    }
    outbox out = {.first = header->from, .end = header->from + 1};
    for (size_t i = 0; i < count; i++) {
        uint16_t rank;
        memcpy(&rank, end + i * sizeof rank, sizeof rank);
        add_to_list(port, &out, rank);
    }
    send_list(port, &out);
}

static void take_list(mc_port *port, int sender, const rt_message *message) {
    sealed_list list;
    if (message->bytes <= offsetof(sealed_list, body) || message->bytes > sizeof list)
        return;
    memcpy(&list, message->data, message->bytes);
    uint32_t bytes = (uint32_t)(message->bytes - offsetof(sealed_list, body));
    if (!mc_unseal(key_of(port, sender, list.nonce), list.body, &bytes))
        return;
    if (learn_list(port, list.body, bytes) != MC_OK) {
        mc_worker_warn(port->worker, "addresses from another rank were dropped");
        return;
    }
    restart_clock(&port->directory);
    port->directory.is_lost = false;
    port->directory.block = block_of(port, sender);
    mc_futex_signal(&port->directory.answers);
    if (port->comm)
        mc_wake_self(port->comm);
}

void mc_directory_arrive(mc_worker *worker, mc_port *port, const mc_active_header *header,
                         const rt_message *message) {
    if (header->kind == MC_ACTIVE_LOOKUP) {
        answer(worker, port, header, message);
    } else if (port && header->kind == MC_ACTIVE_ADDRESSES) {
        take_list(port, header->from, message);
    } else if (port) {
        port->directory.entries[header->from].has_left = true;
        mc_directory_progress(port);
    }
}

/* ---- Children ---- */

/* A host's first rank also needs those of other hosts, to report along their tree. */
static mc_ranks needed_at_first(const mc_port *port, const mc_topology *topology) {
    mc_ranks needed = {{0}};
    if (mc_is_replica(port, port->rank))
        memset(&needed, 0xff, sizeof needed);
    for (int block = 0; block < port->directory.replicas; block++)
        mc_ranks_add(&needed, mc_replica_of(port, block));
    for (int i = 0, rank; (rank = mc_neighbour(port->rank, port->size, i)) >= 0; i++)
        mc_ranks_add(&needed, rank);
    int own = topology->host_of[port->rank];
    for (int i = 0, host; (host = mc_neighbour(own, topology->hosts, i)) >= 0; i++)
        if (topology->local_of[port->rank] == 0)
            mc_ranks_add(&needed, mc_topology_member(topology, host, 0));
    return needed;
}

static mc_status blame_replicas(const mc_port *port) {
    const mc_directory *directory = &port->directory;
    mc_ranks asked = {{0}};
    for (int block = 0; block < directory->replicas; block++) {
        const mc_directory_entry *entry = &directory->entries[mc_replica_of(port, block)];
        if (entry->endpoint || entry->has_left)
            mc_ranks_add(&asked, mc_replica_of(port, block));
    }
    return mc_blame(directory->is_lost ? MC_PEER_FAILED : MC_TIMEOUT, asked,
                    "the members' addresses are held by %s of \"%s\", which %s (see "
                    "MESHCOMMS_ADDRESS_REPLICAS)",
                    mc_ranks_str(&asked).text, port->comm->name,
                    directory->is_lost ? "died or left" : "gave no answer in time");
}

mc_status mc_directory_inherit(mc_port *child, const mc_topology *topology, mc_port *parent,
                               const int *parent_ranks, int64_t deadline) {
    mc_ranks needed = needed_at_first(child, topology);
    mc_status status = MC_OK;
    bool asks = false;
    mc_worker_lock(parent->worker);
    for (int rank = 0; rank < child->size && status != MC_OUT_OF_MEMORY; rank++) {
        const char *address = parent->directory.entries[parent_ranks[rank]].address;
        if (address && !mc_directory_learn(child, rank, address)) {
            status = mc_out_of_memory();
        } else if (!address && mc_ranks_has(&needed, rank)) {
            asks |= want(&parent->directory, parent_ranks[rank]);
            status = MC_PENDING;
        }
    }
    if (asks)
        ask(parent, 0, parent->size);
    mc_directory_progress(parent);
    if (status == MC_PENDING && (parent->directory.is_lost || rt_now() >= deadline))
        status = blame_replicas(parent);
    mc_worker_unlock(parent->worker);
    return status;
}

/* ---- Leaving ---- */

/* Counts the clients that may still be there, and asks them if `probes`. */
static int count_clients(mc_port *port, int first, int end, bool probes) {
    int count = 0;
    for (int rank = first; rank < end; rank++) {
        if (rank == port->rank || has_left(port, rank))
            continue;
        count++;
        if (probes)
            send_lookup(port, rank, NULL, 0);
    }
    return count;
}

static bool is_flushed(const mc_port *port, int first, int end) {
    for (int rank = first; rank < end; rank++) {
        const mc_directory_entry *entry = &port->directory.entries[rank];
        if (entry->endpoint && !entry->has_left && !rt_active_is_flushed(entry->endpoint))
            return false;
    }
    return true;
}

bool mc_directory_hand_over(mc_port *port) {
    mc_directory *directory = &port->directory;
    int64_t now = rt_now();
    if (!directory->leaving_since)
        directory->leaving_since = now;
    if (!port->comm || port->may_be_early || !mc_is_replica(port, port->rank))
        return true;
    int block = block_of(port, port->rank);
    int first = first_of(port, block), end = first_of(port, block + 1);
    if (directory->flush_until)
        return is_flushed(port, first, end) || now >= directory->flush_until;
    int64_t waited = now - directory->leaving_since;
    bool probes = now >= directory->probe_at;
    if (probes)
        directory->probe_at = now + MC_MILLISECOND + waited / 2;
    int clients = count_clients(port, first, end, probes);
    if (!clients || waited < LINGER_NS)
        return !clients;
    rt_log(RT_LOG_INFO, "rank %d leaves \"%s\", and hands its addresses to %d that stay",
           port->rank, port->comm->name, clients);
    outbox out = {.first = first, .end = end};
    size_t bytes = 0;
    for (int rank = 0; rank < port->size; rank++)
        bytes += add_to_list(port, &out, rank);
    send_list(port, &out);
    directory->flush_until = rt_now() + MC_FLUSH_NS + (int64_t)bytes * clients * FLUSH_NS_A_BYTE;
    return false;
}

bool mc_directory_open(mc_port *port, int replicas, const char *secret) {
    mc_directory *directory = &port->directory;
    directory->replicas = replicas < port->size ? replicas : port->size;
    directory->block = block_of(port, port->rank);
    memcpy(directory->secret, secret, sizeof directory->secret);
    directory->entries = calloc((size_t)port->size, sizeof *directory->entries);
    char *own = directory->entries ? strdup(rt_address(port->worker->transport)) : NULL;
    if (own)
        directory->entries[port->rank].address = own;
    else
        free(directory->entries);
    return own != NULL;
}

void mc_directory_close(mc_port *port) {
    for (int rank = 0; rank < port->size; rank++) {
        rt_endpoint_release(port->directory.entries[rank].endpoint);
        free(port->directory.entries[rank].address);
    }
    free(port->directory.entries);
}
