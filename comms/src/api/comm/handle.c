/* Creating a communicator from handles. A handle's text is "mc", the wire version and a colon, and
 * then in hexadecimal a nonce and the rank's info, which is sealed as it would be in a store. */
#include "api/bootstrap/seal.h"
#include "api/comm/direct.h"
#include "api/comm/rank_info.h"
#include "leaves/util/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTION "comm_create_from_handles"

typedef struct sealed_info {
    uint64_t nonce;
    char body[sizeof(mc_rank_info) + MC_SEAL_BYTES];
} sealed_info;

struct mc_handle {
    mc_context *context; /* which keeps the addresses valid */
    unsigned fork_generation;
    int forced_provider, algorithm;
    mc_creator creator;
    char secret[RT_SETTING_TEXT];
    char text[16 + 2 * sizeof(sealed_info)];
};

static const char digits[] = "0123456789abcdef";

static mc_strbuf prefix(void) {
    return mc_format("mc%d:", MC_WIRE_VERSION);
}

/* ---- A handle's life ---- */

static mc_status write_text(mc_handle *handle, const mc_rank_info *info) {
    mc_bootstrap keys = {.secret = handle->secret};
    sealed_info sealed;
    mc_status status = mc_from_transport(rt_random(&sealed.nonce, sizeof sealed.nonce));
    if (status != MC_OK)
        return status;
    sealed.nonce = mc_peer_info_nonce(&keys, sealed.nonce);
    uint32_t bytes = (uint32_t)mc_rank_info_bytes(info);
    memcpy(sealed.body, info, bytes);
    mc_peer_info_seal(&keys, sealed.nonce, sealed.body, &bytes);
    char *end = stpcpy(handle->text, prefix().text);
    for (size_t at = 0; at < sizeof sealed.nonce + bytes; at++) {
        *end++ = digits[((const uint8_t *)&sealed)[at] >> 4];
        *end++ = digits[((const uint8_t *)&sealed)[at] & 15];
    }
    return MC_OK;
}

static mc_status open_handle(mc_handle *handle) {
    mc_config config;
    mc_rank_info info;
    mc_status status = mc_config_load(&config);
    if (status == MC_OK)
        status = mc_context_acquire(&handle->context);
    if (status == MC_OK)
        status = mc_rank_info_init(&info, &config, &handle->context->process);
    if (status != MC_OK)
        return status;
    handle->forced_provider = config.forced_provider;
    handle->algorithm = config.algorithm;
    memcpy(handle->secret, config.secret, sizeof handle->secret);
    if (config.forced_provider != RT_PROVIDER_SHM) {
        mc_worker *worker;
        status = mc_context_worker(handle->context, config.forced_provider, &worker);
        if (status != MC_OK)
            return status;
        mc_rank_info_set_address(&info, worker);
    }
    return write_text(handle, &info);
}

mc_status mc_handle_create(mc_handle **handle) {
    if (!handle)
        return mc_fail(MC_INVALID_ARGUMENT, "handle_create: handle is NULL");
    mc_handle *made = calloc(1, sizeof *made);
    if (!made)
        return mc_fail(MC_OUT_OF_MEMORY, "handle_create: out of memory");
    made->fork_generation = rt_fork_generation;
    mc_creator_init(&made->creator);
    mc_error error;
    mc_error_recall(&error, open_handle(made));
    if (error.status != MC_OK) {
        mc_handle_free(made);
        return mc_raise(&error);
    }
    *handle = made;
    return MC_OK;
}

const char *mc_handle_text(const mc_handle *handle) {
    return handle ? handle->text : "";
}

void mc_handle_abort(mc_handle *handle) {
    if (handle)
        handle->creator.aborts++;
}

void mc_handle_free(mc_handle *handle) {
    if (!handle || handle->fork_generation != rt_fork_generation)
        return;
    mc_creator_close(&handle->creator);
    if (handle->context)
        mc_context_release(handle->context);
    free(handle);
}

/* ---- Reading the others' ---- */

static int by_text(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static mc_status find_rank(const mc_handle *own, const char *const *handles, int size, int *rank) {
    *rank = -1;
    for (int each = 0; each < size; each++) {
        if (!handles[each])
            return mc_fail(MC_INVALID_ARGUMENT, FUNCTION ": handles[%d] is NULL", each);
        if (strcmp(handles[each], own->text) == 0)
            *rank = each;
    }
    if (*rank < 0)
        return mc_fail(MC_INVALID_ARGUMENT, FUNCTION ": this rank's own handle is not in the list");
    const char **sorted = calloc((size_t)size, sizeof *sorted);
    if (!sorted)
        return mc_out_of_memory();
    memcpy((void *)sorted, (const void *)handles, (size_t)size * sizeof *sorted);
    qsort((void *)sorted, (size_t)size, sizeof *sorted, by_text);
    bool repeats = false;
    for (int each = 1; each < size; each++)
        repeats |= strcmp(sorted[each - 1], sorted[each]) == 0;
    free((void *)sorted);
    return repeats ? mc_fail(MC_INVALID_ARGUMENT,
                             FUNCTION ": a handle is in the list twice: each rank needs its own")
                   : MC_OK;
}

/* Leaves the rank's info at the start of `sealed->body`. */
static mc_status read_text(const mc_handle *own, const char *text, int rank, sealed_info *sealed,
                           uint32_t *bytes) {
    size_t version = strncmp(text, "mc", 2) == 0 ? strspn(text + 2, "0123456789") : 0;
    bool is_handle = version > 0 && text[2 + version] == ':';
    if (is_handle && strncmp(text, prefix().text, 3 + version) != 0)
        return mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                        FUNCTION ": rank %d has wire version %.*s, this rank has %d (run the same "
                                 "release of meshcomms everywhere)",
                        rank, (int)mc_min(version, 9), text + 2, MC_WIRE_VERSION);
    text += is_handle ? 3 + version : 0;
    size_t length = strspn(text, digits);
    if (!is_handle || text[length] || length % 2 || length / 2 > sizeof *sealed ||
        length / 2 <= sizeof sealed->nonce + offsetof(mc_rank_info, address))
        return mc_fail(MC_INVALID_ARGUMENT,
                       FUNCTION ": handles[%d] is no handle's text, or is cut short", rank);
    for (size_t at = 0; at < length / 2; at++)
        ((uint8_t *)sealed)[at] = (uint8_t)((strchr(digits, text[2 * at]) - digits) << 4 |
                                            (strchr(digits, text[2 * at + 1]) - digits));
    *bytes = (uint32_t)(length / 2 - sizeof sealed->nonce);
    mc_bootstrap keys = {.name = "", .secret = own->secret};
    if (mc_peer_info_unseal(&keys, 0, sealed->nonce, sealed->body, bytes) != MC_OK)
        return mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                        FUNCTION ": the handle of rank %d is damaged, or MESHCOMMS_JOB_SECRET is "
                                 "not the same there as here",
                        rank);
    return sealed->body[*bytes - 1] == '\0'
               ? MC_OK
               : mc_fail(MC_INVALID_ARGUMENT, FUNCTION ": handles[%d] is cut short", rank);
}

static mc_status read_texts(const mc_handle *own, const char *const *handles, int size,
                            mc_peer_infos *infos) {
    size_t capacity = 1;
    for (int rank = 0; rank < size; rank++)
        capacity += strnlen(handles[rank], sizeof own->text) / 2;
    *infos = (mc_peer_infos){malloc(capacity), calloc((size_t)size + 1, sizeof(size_t))};
    if (!infos->data || !infos->offsets)
        return mc_out_of_memory();
    for (int rank = 0; rank < size; rank++) {
        sealed_info sealed = {0};
        uint32_t bytes = 0;
        mc_status status = read_text(own, handles[rank], rank, &sealed, &bytes);
        if (status != MC_OK)
            return status;
        memcpy(infos->data + infos->offsets[rank], sealed.body, bytes);
        infos->offsets[rank + 1] = infos->offsets[rank] + bytes;
    }
    return MC_OK;
}

/* ---- Creating ---- */

/* Messages of an earlier communicator may still be on their way, so no id may come twice. */
static mc_status derive_id(mc_handle *own, const char *const *handles, int size, uint64_t *id) {
    uint64_t earlier;
    mc_status status = mc_creator_use(&own->creator, *id, &earlier);
    if (status == MC_OK && earlier)
        return mc_fail(MC_INVALID_ARGUMENT,
                       FUNCTION ": the id %" PRIu64 " has been used with this handle before", *id);
    *id = mc_hash_word(MC_HASH_START, *id);
    for (int rank = 0; rank < size; rank++)
        *id = mc_hash_text(*id, handles[rank]);
    return status;
}

static mc_contact contact_of(const void *infos, const mc_comm *comm, int rank) {
    (void)comm;
    return mc_rank_info_at(infos, rank).contact;
}

mc_status mc_comm_create_from_handles(mc_handle *own, const char *const *handles, int size,
                                      uint64_t id, const mc_comm_options *options, mc_comm **comm) {
    if (!own || !handles)
        return mc_fail(MC_INVALID_ARGUMENT, FUNCTION ": %s is NULL", own ? "handles" : "own");
    if (own->fork_generation != rt_fork_generation)
        return mc_fail(MC_INVALID_ARGUMENT,
                       FUNCTION ": the handle was inherited through fork; create a new one");
    mc_direct_join join = {.creator = &own->creator, .aborts = own->creator.aborts};
    mc_config config;
    mc_status status = mc_check_creation(FUNCTION, size, MC_MAX_RANKS, options, comm, &config);
    if (status != MC_OK)
        return status;
    config.forced_provider = own->forced_provider;
    config.algorithm = own->algorithm;
    config.replicas = size;
    join.deadline = rt_deadline(config.timeout);

    int rank;
    mc_peer_infos infos = {0};
    status = find_rank(own, handles, size, &rank);
    if (status == MC_OK)
        status = read_texts(own, handles, size, &infos);
    if (status == MC_OK)
        status = derive_id(own, handles, size, &id);
    if (status == MC_OK)
        status = mc_comm_new(&config, &join.comm);
    if (status == MC_OK)
        status = mc_place_ranks(join.comm, &infos, rank, size, id);
    for (int each = 0; each < size && status == MC_OK && join.comm->port; each++)
        status = mc_directory_add(join.comm->port, each, mc_rank_info_at(&infos, each).address);
    join.contact_of = contact_of;
    join.context = &infos;
    status = mc_join_directly(&join, status, comm);
    mc_peer_infos_free(&infos);
    return status;
}
