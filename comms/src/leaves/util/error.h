/* Errors that blame ranks, and the text that names them. */
#ifndef MC_LEAVES_UTIL_ERROR_H
#define MC_LEAVES_UTIL_ERROR_H

#include <meshcomms/comms.h>
#include <rt/base.h>

#define MC_RANK_WORDS (MC_MAX_RANKS / 64)

typedef struct mc_ranks {
    uint64_t bits[MC_RANK_WORDS];
} mc_ranks;

static inline void mc_ranks_add(mc_ranks *ranks, int rank) {
    ranks->bits[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline bool mc_ranks_has(const mc_ranks *ranks, int rank) {
    return (ranks->bits[rank / 64] >> (rank % 64)) & 1;
}

mc_ranks mc_ranks_of(int rank);
int mc_ranks_count(const mc_ranks *ranks);

/* A piece of an error message, returned by value so that it can be formatted in place. */
typedef struct mc_strbuf {
    char text[160];
} mc_strbuf;

mc_strbuf mc_format(const char *format, ...) RT_PRINTF(1, 2);

/* A user's text in quotes, with control characters escaped. Of a long text only the end is kept,
 * since similar names and paths usually differ there. */
mc_strbuf mc_quote(const char *text);

/* "rank 2", or "ranks 0-1, 5". */
mc_strbuf mc_ranks_str(const mc_ranks *ranks);

/* Holds no pointer, so that it can be passed on through shared memory. */
typedef struct mc_error {
    mc_status status;
    mc_ranks culprits;
    char text[RT_ERROR_BYTES];
} mc_error;

/* `culprits` may be NULL. */
void mc_error_set(mc_error *error, mc_status status, const mc_ranks *culprits, const char *format,
                  ...) RT_PRINTF(4, 5);
void mc_error_vset(mc_error *error, mc_status status, const mc_ranks *culprits, const char *format,
                   va_list arguments) RT_PRINTF(4, 0);

/* "WHERE: rank 2 failed: ", followed by this thread's last error. It blames that rank. */
void mc_error_of_rank(mc_error *error, mc_status status, int rank, const char *where);

/* Saves this thread's last error, before a clean-up that may overwrite it. */
void mc_error_recall(mc_error *error, mc_status status);

/* Each sets this thread's last error, and returns its status. */
mc_status mc_raise(const mc_error *error) __attribute__((cold));
mc_status mc_fail(mc_status status, const char *format, ...) RT_PRINTF(2, 3) __attribute__((cold));
mc_status mc_blame(mc_status status, mc_ranks culprits, const char *format, ...) RT_PRINTF(3, 4)
    __attribute__((cold));

/* It returns a constant, so that the static analyzer sees that the caller fails. */
static inline mc_status mc_out_of_memory(void) {
    mc_fail(MC_OUT_OF_MEMORY, "out of memory");
    return MC_OUT_OF_MEMORY;
}

/* Puts the subject before this thread's last error. MC_OK passes. */
mc_status mc_about(mc_status status, mc_strbuf subject);

/* The same, but `subject` is evaluated only after a failure. */
#define MC_ABOUT(status, subject) ((status) == MC_OK ? MC_OK : mc_about(status, subject))

/* Converts a transport call's result. Its message is this thread's last error already. */
mc_status mc_from_transport(rt_status status);

#endif
