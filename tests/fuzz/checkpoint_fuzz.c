/* The readers of checkpoints. An input's first byte says what the rest is: an index of either kept
 * checkpoint's files, a safetensors file, or a Hugging Face index. Whatever opens is loaded. */
#include "fuzz.h"

#include "apps/checkpoint/index.h"
#include "apps/checkpoint/open.h"
#include "leaves/config/config.h"
#include "leaves/gpu/place.h"

#include <fcntl.h>
#include <unistd.h>

#define MAX_BYTES 4096 /* of an array that is loaded */
#define PLAIN_EXAMPLE "meshcomms-cf19f3ee0c041d50-00001.safetensors"

/* The linker puts this in the place of whatever needs a communicator, a device or a cast. */
void never_called(void);
void never_called(void) {
    abort();
}

mc_status mc_config_load(mc_config *config) {
    *config = (mc_config){.timeout = 1};
    return MC_OK;
}

void mc_look_for_cuda(void) {}

mc_status mc_place_on_host(const mc_local *local) {
    (void)local;
    return MC_OK;
}

mc_status mc_stage_await(mc_stage *stage, double timeout, bool (*is_cancelled)(const void *),
                         const void *context) {
    (void)stage, (void)timeout, (void)is_cancelled, (void)context;
    return MC_OK;
}

typedef enum kind {
    INDEX_1,
    INDEX_2,
    SAFETENSORS,
    MODEL_INDEX,
    KINDS
} kind;

static const char *const kept_folders[] = {KEPT "/version1", KEPT "/version2"};
static const char *const input_names[KINDS] = {NULL, NULL, "input.safetensors", "input.json"};
static mc_text examples[KINDS];
static mc_folder scratch;

static void remove_file(void *unused, const char *name) {
    (void)unused;
    unlinkat(scratch.fd, name, 0);
}

static void remove_scratch(void) {
    mc_folder_list(&scratch, remove_file, NULL);
    rmdir(scratch.path);
}

static void write_file(const char *name, const void *data, size_t bytes) {
    int fd = openat(scratch.fd, name, O_WRONLY | O_CREAT, 0600);
    REQUIRE(fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes);
    REQUIRE(ftruncate(fd, (off_t)bytes) == 0 && close(fd) == 0);
}

static void add_example(kind which, const char *text, size_t bytes) {
    REQUIRE(mc_text_append(&examples[which], &(char){(char)which}, 1) &&
            mc_text_append(&examples[which], text, bytes));
}

typedef struct kept_checkpoint {
    mc_folder folder;
    kind index;
} kept_checkpoint;

static void take_file(void *context, const char *name) {
    const kept_checkpoint *kept = context;
    mc_text text = {0};
    if (*name == '.')
        return;
    REQUIRE(mc_read_index_file(&kept->folder, name, &text) == MC_OK);
    if (strcmp(name, MC_INDEX_NAME) == 0)
        add_example(kept->index, text.at, text.bytes);
    else
        write_file(name, text.at, text.bytes);
    if (strcmp(name, PLAIN_EXAMPLE) == 0)
        add_example(SAFETENSORS, text.at, text.bytes);
    free(text.at);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    char path[] = "/tmp/meshcomms-fuzz-XXXXXX";
    REQUIRE(mc_open_libraries() == MC_OK && mkdtemp(path));
    REQUIRE(mc_folder_open(&scratch, path) == MC_OK && atexit(remove_scratch) == 0);
    for (kind which = INDEX_1; which <= INDEX_2; which++) {
        kept_checkpoint kept = {.index = which};
        REQUIRE(mc_folder_open(&kept.folder, kept_folders[which]) == MC_OK);
        REQUIRE(mc_folder_list(&kept.folder, take_file, &kept) == MC_OK);
    }
    mc_strbuf model = mc_format("{\"weight_map\":{\"count[]\":\"%s\"}}", PLAIN_EXAMPLE);
    add_example(MODEL_INDEX, model.text, strlen(model.text));
    return 0;
}

static bool is_about_input(mc_status status) {
    return status == MC_OK || status == MC_DAMAGED || status == MC_NOT_SUPPORTED ||
           status == MC_SYSTEM_ERROR; /* a name that is too long */
}

/* Into memory of the exact size, so that a stray byte is caught. */
static mc_status load_half(mc_checkpoint *checkpoint, const mc_checkpoint_entry *entry, int rank) {
    mc_sharding *sharding = NULL;
    const mc_shard *shards;
    mc_axis axis = {2, entry->dimensions - 1};
    REQUIRE(mc_sharding_of_mesh(entry->dimensions, entry->shape, &axis, 1, NULL, MC_DIVIDE_ONCE,
                                MC_SUM, &sharding) == MC_OK);
    REQUIRE(mc_sharding_shards(sharding, &shards) == 2);
    const size_t *shape = shards[rank].extent;
    void *data = malloc(mc_max(mc_volume(entry->dimensions, shape) * mc_type_size(entry->type), 1));
    mc_view view = mc_view_dense(data, entry->type, entry->dimensions, shape);
    mc_checkpoint_array array = {entry->name, entry->type, MC_MEMORY_HOST, sharding, {&view, 1}};
    mc_checkpoint_options options = {.size = sizeof options, .rank = rank, .use_first = true};
    mc_status status = mc_checkpoint_load(checkpoint, &array, 1, &options);
    free(data);
    mc_sharding_free(sharding);
    return status;
}

static void read_all(mc_checkpoint *checkpoint) {
    const mc_checkpoint_entry *entry;
    for (size_t i = 0; (entry = mc_checkpoint_entry_at(checkpoint, i)); i++) {
        mc_status verdict = mc_checkpoint_verify(checkpoint, entry->name, NULL);
        REQUIRE(is_about_input(verdict));
        if (entry->bytes > MAX_BYTES)
            continue;
        mc_status left = load_half(checkpoint, entry, 0), right = load_half(checkpoint, entry, 1);
        REQUIRE(is_about_input(left) && is_about_input(right));
        /* A load reads only one of the ranks' copies. */
        bool is_loaded = left == MC_OK && right == MC_OK;
        REQUIRE(verdict == MC_OK ? is_loaded : !is_loaded || entry->next);
    }
}

/* Past the index's own checksum, which would stop nearly every input. */
static mc_status try_index(const char *text, size_t bytes) {
    mc_checkpoint checkpoint = {.folder = scratch};
    mc_json *json;
    mc_status status = mc_json_parse(text, bytes, &json);
    if (status == MC_OK)
        status = mc_index_read(json, &checkpoint.catalog);
    if (status == MC_OK) {
        REQUIRE(is_about_input(mc_index_check_sum(json)));
        read_all(&checkpoint);
    }
    mc_catalog_free(&checkpoint.catalog);
    mc_json_free(json);
    return status;
}

static mc_status try_file(const char *name, const void *data, size_t bytes) {
    write_file(name, data, bytes);
    mc_checkpoint *checkpoint = NULL;
    mc_status status =
        mc_checkpoint_open(NULL, mc_format("%s/%s", scratch.path, name).text, NULL, &checkpoint);
    read_all(checkpoint);
    mc_checkpoint_close(checkpoint);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size)
        return 0;
    kind which = data[0] % KINDS;
    mc_status status = which <= INDEX_2 ? try_index((const char *)data + 1, size - 1)
                                        : try_file(input_names[which], data + 1, size - 1);
    bool is_example = size == examples[which].bytes && memcmp(data, examples[which].at, size) == 0;
    REQUIRE(is_example ? status == MC_OK : is_about_input(status));
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    /* Most changes only break the JSON. Another digit does not. */
    for (size_t at = size ? seed / 4 % size : 0; seed % 2 && at < size; at++) {
        if (data[at] >= '0' && data[at] <= '9') {
            data[at] = (uint8_t)('0' + (seed >> 20) % 10);
            return size;
        }
    }
    const mc_text *example = &examples[seed / 64 % KINDS];
    return mutate_or_restart(data, size, capacity, seed, example->at, example->bytes);
}
