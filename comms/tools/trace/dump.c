#include "dump.h"

#include <meshcomms/comms.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define NEWEST_VERSION 1
#define MAX_FILE_MIB 16
#define MAX_CALLS 16384
#define MAX_TEXT_BYTES 4096
#define REQUIRED INT64_MIN

/* The first problem stands, and the reads after it give harmless values. */
typedef struct reader {
    dump *into;
    const char *problem;
} reader;

static void refuse(reader *in, const char *key, const char *wanted) {
    if (!in->problem)
        in->problem = text_of("a damaged dump: \"%s\" must be %s", key, wanted);
}

static int64_t check_number(reader *in, const json_t *value, const char *key, int64_t most) {
    if (json_is_integer(value) && json_integer_value(value) >= 0 &&
        json_integer_value(value) <= most)
        return json_integer_value(value);
    if (!in->problem)
        refuse(in, key,
               most == INT64_MAX ? "a whole number, 0 or more"
                                 : text_of("a whole number from 0 to %" PRId64, most));
    return 0;
}

/* NULL if it is missing or null. */
static const json_t *field(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static int64_t read_bounded(reader *in, const json_t *object, const char *key, int64_t most,
                            int64_t fallback) {
    const json_t *value = field(object, key);
    return value || fallback == REQUIRED ? check_number(in, value, key, most) : fallback;
}

static int64_t read_number(reader *in, const json_t *object, const char *key, int64_t fallback) {
    return read_bounded(in, object, key, INT64_MAX, fallback);
}

static bool read_flag(reader *in, const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    if (value && !json_is_boolean(value))
        refuse(in, key, "true or false");
    return json_is_true(value);
}

static const char *read_text(reader *in, const json_t *object, const char *key) {
    const json_t *value = field(object, key);
    if (json_is_string(value) && json_string_length(value) <= MAX_TEXT_BYTES)
        return text_of("%s", json_string_value(value));
    refuse(in, key, text_of("a text of at most %d bytes", MAX_TEXT_BYTES));
    return "";
}

static void read_word(reader *in, const json_t *object, const char *key, bool required, word out) {
    /* Words are compared, so one in the other case would be taken for a difference. */
    bool is_status = strcmp(key, "status") == 0;
    const char *letters =
        is_status ? "ABCDEFGHIJKLMNOPQRSTUVWXYZ_" : "abcdefghijklmnopqrstuvwxyz0123456789_";
    const json_t *value = field(object, key);
    const char *text = json_string_value(value);
    if (text && *text && strlen(text) < sizeof(word) && !text[strspn(text, letters)])
        memcpy(out, text, strlen(text) + 1);
    else if (value || required)
        refuse(in, key, is_status ? "a short word in capitals" : "a short word in lower case");
}

static const json_t *read_array(reader *in, const json_t *object, const char *key, int64_t most) {
    const json_t *value = field(object, key);
    if (json_is_array(value) && json_array_size(value) <= (size_t)most)
        return value;
    if (!in->problem)
        refuse(in, key, text_of("a list of at most %" PRId64 " items", most));
    return NULL;
}

static int by_value(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static rank_list read_ranks(reader *in, const json_t *object, const char *key) {
    const json_t *array = read_array(in, object, key, in->into->size);
    rank_list list = {allocate(json_array_size(array), sizeof(int)), json_array_size(array)};
    for (size_t i = 0; i < list.count; i++)
        list.ranks[i] = (int)check_number(in, json_array_get(array, i), key, in->into->size - 1);
    qsort(list.ranks, list.count, sizeof(int), by_value);
    for (size_t i = 1; i < list.count; i++)
        if (list.ranks[i] == list.ranks[i - 1])
            refuse(in, key, "a list of different ranks");
    return list;
}

static int *read_global_ranks(reader *in, const json_t *root) {
    const char *key = "global_ranks";
    const json_t *array = field(root, key);
    if (!array)
        return NULL;
    size_t size = (size_t)in->into->size;
    if (json_array_size(array) != size)
        refuse(in, key, "a list with a number for each rank");
    int *ranks = allocate(size, sizeof *ranks);
    for (size_t i = 0; i < size; i++)
        ranks[i] = (int)check_number(in, json_array_get(array, i), key, INT_MAX);
    return ranks;
}

static void read_signature(reader *in, const json_t *object, signature *what) {
    read_word(in, object, "function", true, what->function);
    read_word(in, object, "type", false, what->type);
    read_word(in, object, "op", false, what->op);
    read_word(in, object, "memory", false, what->memory);
    what->collective = read_number(in, object, "collective", 0);
    what->count = read_number(in, object, "count", -1);
    what->checksum = read_number(in, object, "checksum", -1);
    what->peer = read_bounded(in, object, "peer", in->into->size - 1, -1);
}

static void read_call(reader *in, const json_t *object, call *made) {
    read_signature(in, object, &made->what);
    read_word(in, object, "status", true, made->status);
    made->is_pending = strcmp(made->status, "MC_PENDING") == 0;
    made->is_asynchronous = read_flag(in, object, "asynchronous");
    made->is_sticky = read_flag(in, object, "sticky");
    made->tag = read_number(in, object, "tag", -1);
    made->input_bytes = read_number(in, object, "input_bytes", REQUIRED);
    made->output_bytes = read_number(in, object, "output_bytes", REQUIRED);
    made->start = read_number(in, object, "start_ns", REQUIRED);
    made->end = made->is_pending ? in->into->time : read_number(in, object, "end_ns", REQUIRED);
    if (made->end < made->start)
        refuse(in, made->is_pending ? "time_ns" : "end_ns", "no earlier than \"start_ns\"");
    if (made->is_pending)
        made->waiting_for = read_ranks(in, object, "waiting_for");
}

static void read_peer(reader *in, const json_t *object, peer *seen) {
    seen->rank = read_bounded(in, object, "rank", in->into->size - 1, REQUIRED);
    read_word(in, object, "state", true, seen->state);
    seen->waited = read_number(in, object, "waited_ns", REQUIRED);
    seen->begun = read_number(in, object, "begun", -1);
    seen->completed = read_number(in, object, "completed", -1);
    if (field(object, "call"))
        read_signature(in, field(object, "call"), &seen->call);
}

static void read_fields(reader *in, const json_t *root) {
    dump *into = in->into;
    into->size = read_bounded(in, root, "size", MC_MAX_RANKS, REQUIRED);
    if (!into->size)
        refuse(in, "size", "1 or more");
    into->rank = read_bounded(in, root, "rank", into->size - 1, REQUIRED);
    into->global_ranks = read_global_ranks(in, root);
    into->name = read_text(in, root, "name");
    into->host = read_text(in, root, "host");
    read_word(in, root, "id", true, into->id);
    read_word(in, root, "process", true, into->process);
    into->time = read_number(in, root, "time_ns", REQUIRED);
    into->pid = read_number(in, root, "pid", REQUIRED);
    into->waiting_threads = read_number(in, root, "waiting_threads", REQUIRED);
    into->collectives = read_number(in, field(root, "counters"), "collectives", REQUIRED);
    const json_t *error = field(root, "error");
    if (error) {
        read_word(in, error, "status", true, into->status);
        into->message = read_text(in, error, "message");
        into->culprits = read_ranks(in, error, "culprits");
    }
    const json_t *calls = read_array(in, root, "calls", MAX_CALLS);
    into->calls = allocate(json_array_size(calls), sizeof(call));
    for (; !in->problem && into->call_count < json_array_size(calls); into->call_count++)
        read_call(in, json_array_get(calls, into->call_count), &into->calls[into->call_count]);
    const json_t *peers = read_array(in, root, "peers", into->size);
    into->peers = allocate(json_array_size(peers), sizeof(peer));
    for (; !in->problem && into->peer_count < json_array_size(peers); into->peer_count++)
        read_peer(in, json_array_get(peers, into->peer_count), &into->peers[into->peer_count]);
}

static void read_root(reader *in, const json_t *root) {
    const char *format = json_string_value(field(root, "format"));
    if (!format || strcmp(format, "meshcomms-dump") != 0) {
        in->problem = "not a meshcomms dump: it lacks \"format\": \"meshcomms-dump\"";
        return;
    }
    int64_t version = read_number(in, root, "version", REQUIRED);
    if (version > NEWEST_VERSION)
        in->problem =
            text_of("a dump of format version %" PRId64 ", but this meshcomms-trace reads "
                    "up to version %d: use a newer one",
                    version, NEWEST_VERSION);
    if (!version)
        refuse(in, "version", "1 or more");
    if (!in->problem)
        read_fields(in, root);
}

/* Editors and shells on Windows start a file with a byte order mark. */
static const char *skip_byte_order_mark(FILE *file) {
    char start[3] = "";
    if (!fread(start, 1, sizeof start, file))
        return ferror(file) ? strerror(errno) : "the file is empty";
    if (memcmp(start, "\xff\xfe", 2) == 0 || memcmp(start, "\xfe\xff", 2) == 0)
        return "the file is in UTF-16, but a dump is in UTF-8";
    if (memcmp(start, "\xef\xbb\xbf", 3) != 0 && fseek(file, 0, SEEK_SET) != 0)
        return strerror(errno);
    return NULL;
}

static void read_file(reader *in, FILE *file) {
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        in->problem = "not a regular file";
    else if (facts.st_size > (off_t)MAX_FILE_MIB << 20)
        in->problem = text_of("larger than any dump (the limit is %d MiB)", MAX_FILE_MIB);
    else
        in->problem = skip_byte_order_mark(file);
    if (in->problem)
        return;
    json_error_t error;
    json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    if (root)
        read_root(in, root);
    else if (feof(file))
        in->problem = text_of("cut short, or not JSON: it ends too soon, in line %d", error.line);
    else
        in->problem = text_of("not valid JSON: line %d: %s", error.line, plain(error.text));
    json_decref(root);
}

dump *read_dump(const char *path) {
    reader in = {allocate(1, sizeof(dump)), NULL};
    in.into->path = path;
    /* Opening a pipe would otherwise wait for its writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (file) {
        read_file(&in, file);
        fclose(file);
    } else {
        in.problem = strerror(errno);
    }
    if (in.problem)
        complain("%s: %s", plain(path), in.problem);
    return in.problem ? NULL : in.into;
}

const char *call_str(const call *made) {
    const signature *what = &made->what;
    if (what->collective)
        return text_of("%s #%" PRId64, what->function, what->collective);
    if (what->peer < 0 && strcmp(what->function, "recv") != 0)
        return what->function;
    bool sends = !strcmp(what->function, "send") || !strcmp(what->function, "put") ||
                 !strcmp(what->function, "signal");
    return text_of("%s %s %s%s", what->function, sends ? "to" : "from",
                   what->peer < 0 ? "any rank" : text_of("rank %" PRId64, what->peer),
                   made->tag < 0 ? "" : text_of(" with tag %" PRId64, made->tag));
}
