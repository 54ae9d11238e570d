/* meshcomms: checkpoints that are saved under one sharding, and loaded under any other.
 *
 * A checkpoint is a folder that all ranks see: a safetensors file from each, and one index. The
 * rules at the top of comms.h apply, with these differences:
 * - `comm` may be NULL, for a process that works alone.
 * - If a rank refuses its arguments or meets an error in a file, every rank gets that error, and
 *   `comm` is intact.
 * - A checkpoint or saver serves one call at a time, apart from mc_saver_abort.
 * - A path may start with `~` or be a file: URL. Other URLs are refused, and so is a path that does
 *   not exist and looks mistyped: with a `$VARIABLE`, a drive letter, or white space at an end.
 *
 * libjansson.so.4 and libxxhash.so.0 are opened on first use; without them, MC_NOT_SUPPORTED. */
#ifndef MESHCOMMS_CHECKPOINT_H
#define MESHCOMMS_CHECKPOINT_H

#include <meshcomms/sharding.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC_MAX_INDEX_BYTES (256 << 20)
#define MC_MAX_HEADER_BYTES 100000000 /* of a safetensors file */
#define MC_MAX_JSON_DEPTH 32          /* of either */
#define MC_MAX_BLOCK_BYTES (4 << 20)
#define MC_MAX_STORED_BOXES (1 << 28) /* of all arrays */
#define MC_MAX_COPIES (1 << 24)       /* the names in which ranks differ, times the ranks */

/* Values whose names start with this are notes that the bindings keep about the state. */
#define MC_RESERVED_PREFIX "$:"

/* An array as the job holds it. The sharding has no pending reduction. If it has a single shard, on
 * this rank, then other ranks may list that name in the same way, each with its own array. */
typedef struct mc_checkpoint_array {
    const char *name; /* unique UTF-8, of 1 to MC_MAX_ARRAY_NAME bytes */
    mc_type type;
    mc_memory_kind memory; /* of `local` */
    const mc_sharding *sharding;
    mc_local local;
} mc_checkpoint_array;

/* Any UTF-8 text, such as a step number. Its name is like an array's, but may also be one's. */
typedef struct mc_checkpoint_value {
    const char *name;
    const char *text;
} mc_checkpoint_value;

/* What a rank saves, in any order. Ranks may list different names, but each rank to which an
 * array's sharding gives elements must list it alike; otherwise MC_MISMATCH.
 *
 * Where several ranks have a name, they compare digests. If they differ, each rank's copy is
 * stored, and a load on as many ranks gives each its own. Any other load of that name fails with
 * MC_MISMATCH, unless `use_first` is set: in its options or traits, or in the save's traits. */
typedef struct mc_state {
    const mc_checkpoint_array *arrays;
    size_t array_count;
    const mc_checkpoint_value *values;
    size_t value_count;
} mc_state;

/* Told often of this rank's bytes. If it returns non-zero, the call fails with MC_ABORTED. */
typedef int (*mc_progress_callback)(void *context, uint64_t done, uint64_t total);

typedef struct mc_checkpoint_options {
    size_t size;    /* sizeof(mc_checkpoint_options) */
    double timeout; /* seconds to wait for the slowest rank at each step; 0: the communicator's */
    mc_progress_callback progress;
    void *context; /* passed to `progress` */
    void *stream;  /* for MC_MEMORY_DEVICE: copies follow the work that is queued there */
    /* Save: the bytes under one checksum, a multiple of 8 and the same on every rank. Default:
     * whole rows that make about 1/2,000 of the array, from 1 KiB to 1 MiB. */
    size_t block_bytes;
    /* Load: if not 0, any floating type may become any other, rounded to nearest even. */
    uint32_t cast;
    int rank;                /* with no communicator: whose shards and copies these are */
    const mc_traits *traits; /* NULL, or one for each array of the call */
    /* If `has_step` is not 0, the path holds numbered checkpoints, in folders such as
     * step-00000100, and this one is meant. Without it, mc_checkpoint_open takes the latest. */
    uint64_t step;
    uint32_t has_step;
    uint32_t keep;      /* save, with a step: if not 0, all but so many latest steps are removed */
    int ranks;          /* with no communicator: of how many ranks `rank` is one. Default: 1 */
    uint32_t use_first; /* load, merge and export: as in mc_traits, for every array and value */
} mc_checkpoint_options;

/* ---- Saving ---- */

/* A blocking collective. It makes the folder and its parents, and replaces any checkpoint in it;
 * other files stay. Elements that several ranks hold are written by one of them.
 *
 * Once it succeeds, the checkpoint is on stable storage. Until then the folder holds the old one,
 * whole, whoever fails or is killed; or the new one, if that happens after the index is replaced.
 * It fails if another save to the folder is under way, if the folder has a later step, or if it
 * would mix numbered and other checkpoints. Every limit is checked before any data is written. */
mc_status mc_checkpoint_save(mc_comm *comm, const char *path, const mc_state *state,
                             const mc_checkpoint_options *options);

/* A local call that only plans: fails where a save would pass a limit, if each of `ranks` ranks
 * listed this state with the same contents. It ignores the views. `index_bytes` may be NULL. */
mc_status mc_checkpoint_preview(int ranks, const mc_state *state,
                                const mc_checkpoint_options *options, size_t *index_bytes);

/* Saves in the background, one at a time, from a snapshot whose memory it keeps.
 *
 * A process that calls exit(), or returns from main, first waits for its open savers. If a save has
 * failed and no call has said so, that is logged, and an exit status of 0 becomes 1. */
typedef struct mc_saver mc_saver;

/* A blocking collective. The saver has a communicator of its own, and does not use `comm` again. */
mc_status mc_saver_create(mc_comm *comm, mc_saver **saver);

/* A local call, and optional: gets the memory for a snapshot of this state ready, which the first
 * save would otherwise wait for. */
mc_status mc_saver_reserve(mc_saver *saver, const mc_state *state);

/* Waits for the save before, copies all that this rank holds, and returns without waiting for
 * any other rank. A thread then does what mc_checkpoint_save does, and calls `progress`. If this
 * fails, the save fails on every rank, and mc_saver_wait says so. */
mc_status mc_saver_start(mc_saver *saver, const char *path, const mc_state *state,
                         const mc_checkpoint_options *options);

/* In place of mc_saver_start, on a rank that cannot take part: the save fails on every rank, with
 * MC_INVALID_ARGUMENT and this reason. */
mc_status mc_saver_decline(mc_saver *saver, const char *reason);

/* MC_PENDING if a save is still under way after `seconds`, which may be 0 or INFINITY. Otherwise
 * the first error of the saves that have ended since it last said so, or MC_OK. */
mc_status mc_saver_wait(mc_saver *saver, double seconds);

/* Fails the save under way, and all later ones, with MC_ABORTED. It returns at once, from any
 * thread. NULL is fine. */
void mc_saver_abort(mc_saver *saver);

/* Waits for the save under way, and returns what mc_saver_wait would. NULL is fine. */
mc_status mc_saver_close(mc_saver *saver);

/* ---- Loading ---- */

typedef struct mc_checkpoint mc_checkpoint;

/* A blocking collective: reads the index. `comm` must outlive the checkpoint. `path` is a folder,
 * its index, or a folder of numbered steps; or a plain model: one safetensors file, a Hugging Face
 * index of several, or a folder with either. MC_NOT_FOUND if there is none, MC_DAMAGED for a flaw
 * in a file, MC_NOT_SUPPORTED for a newer format or another tool's, and MC_INVALID_ARGUMENT for a
 * folder with more than one thing to load. A save to the same folder makes later loads fail. */
mc_status mc_checkpoint_open(mc_comm *comm, const char *path, const mc_checkpoint_options *options,
                             mc_checkpoint **checkpoint);

/* NULL is fine. */
void mc_checkpoint_close(mc_checkpoint *checkpoint);

/* A local call: stores up to `capacity` of the folder's complete steps, the latest first, and how
 * many there are in `count`. A folder that does not exist has none. One that has none, but holds
 * some other checkpoint, is an error. */
mc_status mc_checkpoint_steps(const char *path, uint64_t *steps, size_t capacity, size_t *count);

/* The checkpoint owns these three, which may gain fields. */
typedef struct mc_checkpoint_info {
    int version; /* of the format; 0 for a plain model, which has no checksums */
    size_t files, arrays, values;
    uint64_t bytes; /* of all arrays */
    int ranks;      /* that saved it; 1 for a plain model */
    uint32_t has_step;
    uint64_t step;
} mc_checkpoint_info;

typedef struct mc_checkpoint_entry {
    const char *name;
    mc_type type;
    int dimensions;
    size_t shape[MC_MAX_DIMENSIONS];
    uint64_t bytes;
    size_t boxes;     /* in which it is stored */
    mc_traits traits; /* as saved */
    /* Where ranks differed: those who saved this copy, and the next copy. Otherwise zeros. */
    const int *ranks;
    size_t rank_count;
    const struct mc_checkpoint_entry *next;
} mc_checkpoint_entry;

typedef struct mc_checkpoint_text {
    const char *name;
    const char *text;
    const int *ranks; /* these three as in mc_checkpoint_entry */
    size_t rank_count;
    const struct mc_checkpoint_text *next;
} mc_checkpoint_text;

/* Each gives NULL for NULL, or past the last. Arrays and values are in the order of their names'
 * bytes. A plain model's values are its safetensors metadata. Where ranks differed, these give the
 * lowest rank's copy. */
const mc_checkpoint_info *mc_checkpoint_describe(const mc_checkpoint *checkpoint);
const mc_checkpoint_entry *mc_checkpoint_entry_at(const mc_checkpoint *checkpoint, size_t index);
const mc_checkpoint_text *mc_checkpoint_text_at(const mc_checkpoint *checkpoint, size_t index);

/* The same values, each as this rank would load it under the options of mc_checkpoint_open. If no
 * copy is this rank's, the text is NULL, and mc_last_error() says why. */
const mc_checkpoint_value *mc_checkpoint_value_at(const mc_checkpoint *checkpoint, size_t index);

/* A blocking collective of those who opened it: fills this rank's shards of the arrays, which are
 * any of those stored, and may differ between ranks. A name that is not there gives MC_NOT_FOUND,
 * and another shape or type MC_MISMATCH.
 *
 * Nothing is written on any rank until all have checked their arrays, and the lengths and headers
 * of the files that they need. Each block is checked as it is read: after MC_DAMAGED for one, the
 * contents of the arrays are unspecified. */
mc_status mc_checkpoint_load(mc_checkpoint *checkpoint, const mc_checkpoint_array *arrays,
                             size_t count, const mc_checkpoint_options *options);

/* A local call: reads and checks one array, or for NULL every byte of every file. */
mc_status mc_checkpoint_verify(mc_checkpoint *checkpoint, const char *name,
                               const mc_checkpoint_options *options);

/* A local call: writes the whole arrays into one safetensors file, with the values as its metadata.
 * The file appears, or is replaced, only once it is complete and on stable storage. */
mc_status mc_checkpoint_merge(mc_checkpoint *checkpoint, const char *file,
                              const mc_checkpoint_options *options);

/* A local call: writes the arrays whose names start with `part` and a dot, or for "" all, into
 * model.safetensors in the folder, which it makes. They lose that start, and what torch's wrappers
 * add to names. A Hugging Face model's configuration, if it was saved, is written beside them. */
mc_status mc_checkpoint_export(mc_checkpoint *checkpoint, const char *part, const char *folder,
                               const mc_checkpoint_options *options);

#ifdef __cplusplus
}
#endif

#endif
