/* Messages that are a row of 64-bit words. */
#ifndef MC_APPS_SHARD_WORDS_H
#define MC_APPS_SHARD_WORDS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MC_WORD sizeof(uint64_t)

_Static_assert(sizeof(size_t) == MC_WORD, "shapes are copied as words");

static inline size_t mc_words_for(size_t bytes) {
    return (bytes + MC_WORD - 1) / MC_WORD;
}

/* `words` starts as zeros. Without it, the writer only counts. */
typedef struct mc_word_writer {
    uint64_t *words;
    size_t count;
} mc_word_writer;

static inline void mc_put_bytes(mc_word_writer *out, const void *data, size_t bytes) {
    if (out->words && bytes)
        memcpy(out->words + out->count, data, bytes);
    out->count += mc_words_for(bytes);
}

static inline void mc_put_word(mc_word_writer *out, uint64_t word) {
    mc_put_bytes(out, &word, MC_WORD);
}

/* Writes the length with the terminator, or 0 for NULL, and then the bytes. */
static inline void mc_put_text(mc_word_writer *out, const char *text) {
    size_t bytes = text ? strlen(text) + 1 : 0;
    mc_put_word(out, bytes);
    mc_put_bytes(out, text, bytes);
}

typedef struct mc_word_reader {
    const uint64_t *next;
    size_t left; /* words */
    bool is_malformed;
} mc_word_reader;

/* NULL, and the reader is malformed, if there are not that many. */
static inline const uint64_t *mc_take_words(mc_word_reader *in, size_t count) {
    in->is_malformed |= count > in->left;
    if (in->is_malformed)
        return NULL;
    in->left -= count;
    in->next += count;
    return in->next - count;
}

/* 0, and the reader is malformed, if it is more than `most`. */
static inline size_t mc_take_word(mc_word_reader *in, uint64_t most) {
    const uint64_t *word = mc_take_words(in, 1);
    in->is_malformed |= word && *word > most;
    return word && !in->is_malformed ? *word : 0;
}

/* It points into the message. */
static inline const char *mc_take_text(mc_word_reader *in, size_t longest) {
    size_t bytes = mc_take_word(in, longest + 1);
    const char *text = (const char *)mc_take_words(in, mc_words_for(bytes));
    in->is_malformed |= text && bytes && text[bytes - 1];
    return bytes && !in->is_malformed ? text : NULL;
}

#endif
