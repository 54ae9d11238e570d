#include "apps/checkpoint/json.h"

#include "leaves/util/grow.h"

#include <errno.h>
#include <iconv.h>
#include <meshcomms/checkpoint.h>

#define DIGITS 16

bool mc_text_append(mc_text *text, const void *data, size_t bytes) {
    if (!mc_grow(&text->at, &text->capacity, text->bytes + bytes + 1, 1))
        return false;
    memcpy(text->at + text->bytes, data, bytes);
    text->bytes += bytes;
    return true;
}

/* ---- Text ---- */

/* jansson's own limit is for a large stack, and varies with its version. */
static bool nests_too_deeply(const char *at, const char *end) {
    bool is_quoted = false;
    for (int depth = 0; at < end; at++) {
        if (*at == '"')
            is_quoted = !is_quoted;
        else if (is_quoted)
            at += *at == '\\' && at + 1 < end;
        else if ((*at == '[' || *at == '{') && ++depth > MC_MAX_JSON_DEPTH)
            return true;
        else if (*at == ']' || *at == '}')
            depth--;
    }
    return false;
}

static bool starts_with(const char *text, size_t bytes, const char *mark) {
    return bytes >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0;
}

static mc_status parse_utf8(const char *text, size_t bytes, mc_json **object) {
    if (nests_too_deeply(text, text + bytes))
        return MC_FLAW("its JSON is nested more than %d deep", MC_MAX_JSON_DEPTH);
    mc_json_error error;
    errno = 0;
    *object = mc_jansson.loadb(text, bytes, MC_JSON_REJECT_DUPLICATES, &error);
    /* jansson reports a lack of memory as bad syntax, or with no text at all. */
    if (!*object && errno == ENOMEM)
        return mc_out_of_memory();
    if (!*object)
        return MC_FLAW("its JSON is malformed at line %d, column %d: %s", error.line, error.column,
                       mc_quote(error.text).text);
    if ((*object)->kind == MC_JSON_OBJECT)
        return MC_OK;
    mc_json_free(*object);
    *object = NULL;
    return MC_FLAW("its JSON is not an object");
}

static mc_status parse_utf16(const char *text, size_t bytes, mc_json **object) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return errno == ENOMEM
                   ? mc_out_of_memory()
                   : mc_fail(MC_NOT_SUPPORTED,
                             "it is in UTF-16, which this system cannot convert: save it as UTF-8");
    size_t room = 2 * bytes;
    char *converted = malloc(room), *end = converted;
    mc_status status = !converted ? mc_out_of_memory()
                       : iconv(converter, (char **)&text, &bytes, &end, &room) == (size_t)-1
                           ? MC_FLAW("its UTF-16 is malformed")
                           : parse_utf8(converted, (size_t)(end - converted), object);
    free(converted);
    iconv_close(converter);
    return status;
}

mc_status mc_json_parse(const char *text, size_t bytes, mc_json **object) {
    static const char mark[] = "\xef\xbb\xbf";
    *object = NULL;
    if (starts_with(text, bytes, "\xff\xfe") || starts_with(text, bytes, "\xfe\xff"))
        return parse_utf16(text, bytes, object);
    size_t skipped = starts_with(text, bytes, mark) ? strlen(mark) : 0;
    return parse_utf8(text + skipped, bytes - skipped, object);
}

/* jansson overlooks some failures, so one makes all that follows fail too. */
typedef struct sink {
    mc_text *text;
    bool has_failed;
} sink;

static int append(const char *data, size_t bytes, void *context) {
    sink *self = context;
    self->has_failed = self->has_failed || !mc_text_append(self->text, data, bytes);
    return -self->has_failed;
}

mc_status mc_json_write(const mc_json *value, mc_text *text) {
    sink to = {text, false};
    return value && mc_jansson.dump_callback(value, append, &to, MC_JSON_COMPACT) == 0
               ? MC_OK
               : mc_out_of_memory();
}

/* ---- Values ---- */

void mc_json_free(mc_json *value) {
    if (value)
        mc_jansson.delete(value);
}

mc_json *mc_json_member(const mc_json *object, const char *key, mc_json_kind kind) {
    mc_json *value = mc_jansson.object_get(object, key);
    return value && value->kind == kind ? value : NULL;
}

static bool read_size(const mc_json *value, size_t *size) {
    *size = (size_t)mc_jansson.integer_value(value);
    return value && value->kind == MC_JSON_INTEGER && *size <= PTRDIFF_MAX;
}

bool mc_json_item_size(const mc_json *list, size_t index, size_t *size) {
    return read_size(mc_jansson.array_get(list, index), size);
}

mc_status mc_json_size(const mc_json *object, const char *key, size_t *size) {
    return read_size(mc_jansson.object_get(object, key), size)
               ? MC_OK
               : MC_FLAW("\"%s\" is missing, or not a whole number from 0 up", key);
}

mc_status mc_json_sizes(const mc_json *object, const char *key, int capacity, size_t *sizes,
                        int *count) {
    const mc_json *list = mc_json_member(object, key, MC_JSON_ARRAY);
    size_t length = mc_jansson.array_size(list);
    if (length > (size_t)capacity)
        return MC_FLAW("\"%s\" has %zu numbers, more than %d", key, length, capacity);
    *count = (int)length;
    bool is_right = list != NULL;
    for (size_t i = 0; i < length; i++)
        is_right &= mc_json_item_size(list, i, &sizes[i]);
    return is_right ? MC_OK
                    : MC_FLAW("\"%s\" is missing, or not a list of whole numbers from 0 up", key);
}

mc_json *mc_json_of_sizes(const size_t *sizes, int count) {
    mc_json *list = mc_jansson.pack("[]");
    for (int i = 0; i < count; i++) {
        if (mc_jansson.array_append_new(list, mc_jansson.pack("I", (long long)sizes[i])) != 0) {
            mc_json_free(list);
            return NULL;
        }
    }
    return list;
}

mc_status mc_json_sums(const mc_json *object, const char *key, uint64_t *sums, size_t count) {
    const mc_json *string = mc_json_member(object, key, MC_JSON_STRING);
    const char *digits = mc_jansson.string_value(string);
    size_t length = mc_jansson.string_length(string);
    if (!digits || length != count * DIGITS || strspn(digits, "0123456789abcdef") != length)
        return MC_FLAW("\"%s\" is missing, or not %zu lower-case hexadecimal digits", key,
                       count * DIGITS);
    for (size_t i = 0; i < count; i++) {
        uint64_t sum = 0;
        for (int place = 0; place < DIGITS; place++, digits++)
            sum = sum << 4 | (uint64_t)((*digits & 0xf) + 9 * (*digits >> 6));
        sums[i] = sum;
    }
    return MC_OK;
}

mc_json *mc_json_of_sums(const uint64_t *sums, size_t count) {
    char *digits = malloc(count * DIGITS + 1);
    if (!digits)
        return NULL;
    for (size_t i = 0; i < count * DIGITS; i++)
        digits[i] = "0123456789abcdef"[sums[i / DIGITS] >> 4 * (DIGITS - 1 - i % DIGITS) & 0xf];
    mc_json *string = mc_jansson.stringn_nocheck(digits, count * DIGITS);
    free(digits);
    return string;
}

/* ---- Digests, which are part of the format ---- */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "as the files are");

static uint64_t pair(uint64_t first, uint64_t second) {
    const uint64_t words[] = {first, second};
    return mc_xxh3(words, sizeof words);
}

static uint64_t digest_of(const mc_json *value) {
    uint64_t digest = 3;
    switch (value->kind) {
    case MC_JSON_STRING:
        return pair(1, mc_xxh3(mc_jansson.string_value(value), mc_jansson.string_length(value)));
    case MC_JSON_INTEGER:
        return pair(2, (uint64_t)mc_jansson.integer_value(value));
    case MC_JSON_ARRAY:
        for (size_t i = 0; i < mc_jansson.array_size(value); i++)
            digest = pair(digest, digest_of(mc_jansson.array_get(value, i)));
        return digest;
    case MC_JSON_OBJECT:
        return mc_json_digest(value, NULL);
    default:
        return 0;
    }
}

uint64_t mc_json_digest(const mc_json *object, const char *left_out) {
    uint64_t sum = 0;
    MC_EACH_MEMBER(at, object) {
        const char *key = mc_jansson.object_iter_key(at);
        if (!left_out || strcmp(key, left_out) != 0)
            sum += pair(mc_xxh3(key, strlen(key)), digest_of(mc_jansson.object_iter_value(at)));
    }
    return pair(4, sum);
}
