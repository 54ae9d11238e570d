#include "leaves/store/claims.h"

#include "leaves/store/wire.h"

#include <inttypes.h>
#include <stdlib.h>

#define PREFIX "meshcomms/"
#define EPOCH_DIGITS 16

typedef struct mc_claimed_bootstrap {
    struct mc_claimed_bootstrap *older;
    mc_value *memory, *error_record;
    bool has_failed, has_outcome, is_led_locally;
    uint32_t size;
    size_t name_bytes;
    char scope[MC_STORE_KEY_BYTES + EPOCH_DIGITS]; /* "meshcomms/NAME/EPOCH/" */
    uint64_t claimants[];                          /* 0: none yet */
} bootstrap;

/* What follows a bootstrap's scope: "ROUND/KIND" or "ROUND/KIND/RANK". */
typedef struct note {
    bootstrap *of;
    bool is_first_round;
    const char *kind;
    unsigned long rank;
} note;

static bool is_kind(const note *parsed, const char *kind) {
    return parsed->of && strncmp(parsed->kind, kind, strlen(kind)) == 0;
}

static note parse(const mc_claims *claims, const char *key) {
    bootstrap *of = claims->newest;
    while (of && strncmp(key, of->scope, strlen(of->scope)) != 0)
        of = of->older;
    const char *round = of ? key + strlen(of->scope) : NULL;
    const char *kind = round ? strchr(round, '/') : NULL;
    if (!kind)
        return (note){0};
    const char *rank = strchr(kind + 1, '/');
    return (note){of, strncmp(round, "0/", 2) == 0, kind + 1,
                  rank ? strtoul(rank + 1, NULL, 10) : 0};
}

static void fail(bootstrap *failing, const mc_error_record *error_record) {
    if (failing->has_failed || failing->has_outcome)
        return;
    failing->has_failed = true;
    memcpy(failing->error_record->data, error_record, sizeof *error_record);
}

static mc_status refuse_duplicate(bootstrap *of, int rank) {
    mc_error_record error_record = mc_duplicate_rank_error(rank);
    fail(of, &error_record);
    return MC_MISMATCH;
}

static mc_status begin(mc_claims *claims, mc_writer writer, const char *scope, size_t name_bytes,
                       uint32_t size) {
    mc_value *memory = mc_value_new(claims->table, sizeof(bootstrap) + size * sizeof(uint64_t));
    mc_value *error_record = mc_value_new(claims->table, sizeof(mc_error_record));
    if (!memory || !error_record) {
        mc_value_release(claims->table, memory);
        mc_value_release(claims->table, error_record);
        return MC_OUT_OF_MEMORY;
    }
    bootstrap *made = memset(memory->data, 0, memory->bytes);
    made->older = claims->newest;
    made->memory = memory;
    made->error_record = error_record;
    made->is_led_locally = writer.is_local;
    made->size = size;
    made->name_bytes = name_bytes;
    memcpy(made->scope, scope, sizeof made->scope);
    made->claimants[0] = writer.client;
    claims->newest = made;
    if (claims->next.status != MC_OK)
        fail(made, &claims->next);
    claims->next.status = MC_OK;
    return MC_OK;
}

/* The key's first `name_bytes` are "meshcomms/NAME/". */
static mc_status publish_epoch(mc_claims *claims, mc_writer writer, const char *key,
                               size_t name_bytes, const mc_value *value) {
    mc_epoch_record epoch_record;
    if (value->bytes != sizeof epoch_record)
        return MC_MISMATCH;
    memcpy(&epoch_record, value->data, sizeof epoch_record);
    if (epoch_record.size < 1 || epoch_record.size > MC_MAX_RANKS)
        return MC_MISMATCH;
    char scope[sizeof claims->newest->scope] = "";
    snprintf(scope, sizeof scope, "%.*s%016" PRIx64 "/", (int)name_bytes, key, epoch_record.epoch);
    bootstrap *last = NULL;
    for (bootstrap *at = claims->newest; at; at = at->older) {
        size_t bytes = strlen(at->scope);
        /* A scope that is a prefix of another would take over its keys. The same client may publish
         * the same epoch again, though. */
        if (strncmp(scope, at->scope, bytes) == 0)
            return !scope[bytes] && at->claimants[0] == writer.client ? MC_OK : MC_MISMATCH;
        if (strncmp(scope, at->scope, strlen(scope)) == 0)
            return MC_MISMATCH;
        if (!last && at->name_bytes == name_bytes && strncmp(at->scope, key, name_bytes) == 0)
            last = at;
    }
    /* Two leaders are duplicates only if one is local and the other remote. Otherwise they may be a
     * process that died and its replacement. */
    if (last && !last->has_outcome && last->is_led_locally != writer.is_local) {
        refuse_duplicate(last, 0);
        if (!writer.is_local)
            return MC_MISMATCH;
        claims->next = mc_duplicate_rank_error(0);
    }
    return begin(claims, writer, scope, name_bytes, epoch_record.size);
}

static bool is_success(const mc_value *outcome) {
    mc_outcome head = {.status = MC_OK};
    memcpy(&head, outcome->data, outcome->bytes < sizeof head ? outcome->bytes : sizeof head);
    return head.status == MC_OK;
}

mc_status mc_claims_write(mc_claims *claims, mc_writer writer, const char *key,
                          const mc_value *value) {
    const char *last_slash = strrchr(key, '/');
    if (strncmp(key, PREFIX, strlen(PREFIX)) == 0 && strcmp(last_slash, "/" MC_KEY_EPOCH) == 0)
        return publish_epoch(claims, writer, key, (size_t)(last_slash + 1 - key), value);
    note parsed = parse(claims, key);
    bootstrap *of = parsed.of;
    /* A rank that disagrees about the size posts its error without a claim. */
    if (!of || (parsed.is_first_round && is_kind(&parsed, MC_KEY_ERROR)))
        return MC_OK;
    if (is_kind(&parsed, MC_KEY_ERROR)) {
        for (uint32_t rank = 0; rank < of->size; rank++)
            if (of->claimants[rank] == writer.client)
                return MC_OK;
        return MC_MISMATCH;
    }
    if (parsed.rank >= of->size)
        return MC_MISMATCH;
    bool is_leaders = is_kind(&parsed, MC_KEY_TABLE) ||
                      (is_kind(&parsed, MC_KEY_REPLY) && of->claimants[0] == writer.client);
    uint64_t *claimant = &of->claimants[is_leaders ? 0 : parsed.rank];
    bool is_claim = parsed.is_first_round && is_kind(&parsed, MC_KEY_PEER_INFO "/");
    if (is_claim && *claimant == 0)
        *claimant = writer.client;
    if (*claimant != writer.client)
        return is_claim ? refuse_duplicate(of, (int)parsed.rank) : MC_MISMATCH;
    if (is_kind(&parsed, MC_KEY_OUTCOME) && parsed.rank == 0) {
        of->has_outcome = true;
        claims->has_met |= is_success(value);
    }
    return MC_OK;
}

uint32_t mc_claims_readable(const mc_claims *claims, uint64_t client, const char *key,
                            const mc_value *value) {
    note parsed = parse(claims, key);
    const bootstrap *of = parsed.of;
    if (is_kind(&parsed, MC_KEY_PEER_INFO "/") || is_kind(&parsed, MC_KEY_REPLY)) {
        bool is_own = parsed.rank < of->size && of->claimants[parsed.rank] == client;
        return is_own || of->claimants[0] == client ? value->bytes : 0;
    }
    if (!is_kind(&parsed, MC_KEY_TABLE))
        return value->bytes;
    for (uint32_t rank = 0; rank < of->size; rank++)
        if (of->claimants[rank] == client)
            return value->bytes;
    return 0;
}

mc_value *mc_claims_error_record(const mc_claims *claims, const char *key) {
    note parsed = parse(claims, key);
    return is_kind(&parsed, MC_KEY_ERROR) && parsed.of->has_failed ? parsed.of->error_record : NULL;
}

void mc_claims_fail_all(mc_claims *claims, const mc_error_record *error_record) {
    if (!claims->newest)
        claims->next = *error_record;
    for (bootstrap *at = claims->newest; at; at = at->older)
        fail(at, error_record);
}

bool mc_claims_has_rank(const mc_claims *claims, uint32_t rank) {
    const bootstrap *newest = claims->newest;
    return rank == 0 || (newest && (rank >= newest->size || newest->claimants[rank] != 0));
}

void mc_claims_free(mc_claims *claims) {
    while (claims->newest) {
        bootstrap *freed = claims->newest;
        claims->newest = freed->older;
        mc_value_release(claims->table, freed->error_record);
        mc_value_release(claims->table, freed->memory);
    }
}
