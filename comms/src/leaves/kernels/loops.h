/* The loops that every kernel shares. The bulk of a reduction goes in groups of vectors, stored on
 * cache line boundaries; its two edges go a vector at a time, through the same arithmetic. */
#ifndef MC_LEAVES_KERNELS_LOOPS_H
#define MC_LEAVES_KERNELS_LOOPS_H

#include "arithmetic.h"
#include "float_mode.h"

#define LINE_BYTES 64
#define MAX_GROUP 4 /* vectors */

/* Below these, the extra edge costs more than aligned stores, or streaming ones, save. */
#define ALIGN_FROM_BYTES 4096
#define STREAM_FROM_BYTES 1024

/* Lines in another core's cache take longer to come than the hardware's own prefetch allows for. */
#define PREFETCH_BYTES 2048

/* Reduces bytes `at` to `end` of each input. */
typedef void (*reduce_edge)(const mc_reduce_args *args, size_t at, size_t end);

/* The floating-point sums that dominate training are unrolled and specialised more than the
 * rest. */
INLINE bool is_hot(mc_type type, mc_op op) {
    return (op == MC_SUM || op == MC_AVG) && is_floating(type) && size_of(type) > 1;
}

INLINE int group_of(mc_type type, mc_op op) {
    if (is_hot(type, op))
        return MAX_GROUP;
    return parts_of(type, op) == 1 ? 2 : 1;
}

INLINE size_t bytes_to_next_line(const void *address) {
    return -(uintptr_t)address % LINE_BYTES;
}

/* Adds a vector of input number `input` to `parts`, or starts them with it. */
INLINE void take(mc_type type, mc_op op, const mc_reduce_args *args, int input, bool first,
                 const void *from, vector *parts) {
    mc_type reduced = reduced_as(type, op);
    UNROLLED for (int part = 0; part < parts_of(type, op); part++) {
        vector term = widen(type, op, from, part);
        if (op == MC_PREMUL_SUM)
            term = multiply(reduced, term, broadcast(reduced, args->factors[input]));
        parts[part] = first ? term : combine(reduced, op, parts[part], term);
    }
}

INLINE vector load_up_to(const void *from, size_t at, size_t bytes) {
    const char *start = (const char *)from + at;
    return bytes == VECTOR_BYTES ? load(start) : load_first(start, bytes);
}

INLINE void store_up_to(void *to, size_t at, vector bits, size_t bytes) {
    if (bytes == VECTOR_BYTES)
        store((char *)to + at, bits);
    else
        store_first((char *)to + at, bits, bytes);
}

INLINE void reduce_vector(mc_type type, mc_op op, const mc_reduce_args *args, size_t at,
                          size_t bytes) {
    vector parts[MAX_PARTS];
    vector bits = load_up_to(args->in[0], at, bytes);
    take(type, op, args, 0, true, &bits, parts);
    for (int input = 1; input < args->inputs; input++) {
        bits = load_up_to(args->in[input], at, bytes);
        take(type, op, args, input, false, &bits, parts);
    }
    vector result = narrow(type, op, parts, args->inputs);
    if (args->copy)
        store_up_to(args->copy, at, result, bytes);
    store_up_to(args->out, at, result, bytes);
}

INLINE void reduce_vectors(mc_type type, mc_op op, const mc_reduce_args *args, size_t at,
                           size_t end) {
    if (is_hot(type, op)) { /* a loop of its own, free of tests for a partial vector */
        for (; end - at >= VECTOR_BYTES; at += VECTOR_BYTES)
            reduce_vector(type, op, args, at, VECTOR_BYTES);
    }
    for (; at < end; at += VECTOR_BYTES)
        reduce_vector(type, op, args, at, end - at < VECTOR_BYTES ? end - at : VECTOR_BYTES);
}

INLINE void prefetch_group(const mc_reduce_args *args, size_t at, size_t bytes) {
    if (bytes < LINE_BYTES) /* the hardware prefetcher keeps up with a loop this slow */
        return;
    if (args->copy) {
        UNROLLED for (size_t line = 0; line < bytes; line += LINE_BYTES)
            __builtin_prefetch((char *)args->copy + at + line, 1 /* to write */);
    }
    for (int input = 0; input < args->inputs; input++) {
        UNROLLED for (size_t line = 0; line < bytes; line += LINE_BYTES)
            __builtin_prefetch((const char *)args->in[input] + at + line);
    }
}

INLINE void take_group(mc_type type, mc_op op, const mc_reduce_args *args, int input, bool first,
                       size_t at, vector parts[][MAX_PARTS]) {
    const char *from = (const char *)args->in[input] + at;
    UNROLLED for (size_t i = 0; i < (size_t)group_of(type, op); i++)
        take(type, op, args, input, first, from + i * VECTOR_BYTES, parts[i]);
}

INLINE void store_group(char *to, const vector *results, size_t group, bool streaming) {
    if (streaming) {
        UNROLLED for (size_t i = 0; i < group; i++)
            store_streaming(to + i * VECTOR_BYTES, results[i]);
    } else {
        UNROLLED for (size_t i = 0; i < group; i++) store(to + i * VECTOR_BYTES, results[i]);
    }
}

/* All of a group's loads come before its stores, so they are in flight together. `args` comes by
 * value, so that the compiler knows that the stores leave it alone. */
INLINE void reduce_groups(mc_type type, mc_op op, mc_reduce_args args, size_t at, size_t end) {
    size_t group = (size_t)group_of(type, op);
    size_t step = group * VECTOR_BYTES;
    for (size_t ahead = at + step; ahead < end && ahead < at + PREFETCH_BYTES; ahead += step)
        prefetch_group(&args, ahead, step);
    for (; at < end; at += step) {
        /* Never past the end: those lines may be ones that a peer is writing. */
        if (end - at > PREFETCH_BYTES)
            prefetch_group(&args, at + PREFETCH_BYTES, step);
        vector parts[MAX_GROUP][MAX_PARTS];
        take_group(type, op, &args, 0, true, at, parts);
        for (int input = 1; input < args.inputs; input++)
            take_group(type, op, &args, input, false, at, parts);
        vector results[MAX_GROUP];
        UNROLLED for (size_t i = 0; i < group; i++) results[i] =
            narrow(type, op, parts[i], args.inputs);
        /* The copy goes first: a peer may be waiting for it. */
        if (args.copy)
            store_group((char *)args.copy + at, results, group, false);
        store_group((char *)args.out + at, results, group, args.streaming);
    }
}

INLINE void reduce_bulk(mc_type type, mc_op op, reduce_edge edge, const mc_reduce_args *args,
                        size_t bytes) {
    /* With two destinations, align the copy, since other cores hold its cache lines. */
    size_t head = bytes_to_next_line(args->copy && !args->streaming ? args->copy : args->out);
    bool aligns = bytes >= (args->streaming ? STREAM_FROM_BYTES : ALIGN_FROM_BYTES) &&
                  head % size_of(type) == 0;
    size_t start = aligns ? head : 0;
    size_t end = bytes - (bytes - start) % ((size_t)group_of(type, op) * VECTOR_BYTES);
    mc_reduce_args bulk = *args;
    bulk.streaming = args->streaming && aligns;

    if (start > 0)
        edge(args, 0, start);
    if (is_hot(type, op) && bulk.inputs == 2) {
        /* With the count a constant, the inner loop goes and both pointers stay in registers. */
        const void *pair[] = {args->in[0], args->in[1]};
        bulk.in = pair;
        reduce_groups(type, op, bulk, start, end);
    } else {
        reduce_groups(type, op, bulk, start, end);
    }
    if (bulk.streaming)
        finish_streaming();
    if (end < bytes)
        edge(args, end, bytes);
}

/* Defines the kernel `name`. Its three pieces are separate functions, so that a short reduction
 * pays nothing for setting up the bulk loop, and the edge loop is compiled once. */
#define KERNEL(name, type, op)                                                                     \
    static __attribute__((noinline)) void name##_edge(const mc_reduce_args *args, size_t at,       \
                                                      size_t end) {                                \
        reduce_vectors(type, op, args, at, end);                                                   \
    }                                                                                              \
    static __attribute__((noinline)) void name##_bulk(const mc_reduce_args *args, size_t bytes) {  \
        reduce_bulk(type, op, name##_edge, args, bytes);                                           \
    }                                                                                              \
    static void name(const mc_reduce_args *args) {                                                 \
        size_t bytes = args->count * size_of(type);                                                \
        if ((is_floating(type) || (op) == MC_AVG) && !mc_float_mode_is_default())                  \
            mc_reduce_in_default_mode(name, args);                                                 \
        else if (bytes < (size_t)MAX_GROUP * VECTOR_BYTES)                                         \
            name##_edge(args, 0, bytes);                                                           \
        else                                                                                       \
            name##_bulk(args, bytes);                                                              \
    }

static void copy_streaming(void *to, const void *from, size_t bytes) {
    const size_t group_bytes = (size_t)MAX_GROUP * VECTOR_BYTES;
    char *out = to;
    const char *in = from;
    if (bytes == 0) /* the pointers may be NULL */
        return;
    size_t at = bytes < STREAM_FROM_BYTES ? bytes : bytes_to_next_line(out);
    memcpy(out, in, at);
    for (; bytes - at >= group_bytes; at += group_bytes) {
        if (bytes - at >= PREFETCH_BYTES + group_bytes)
            prefetch_group(&(mc_reduce_args){.in = &from, .inputs = 1}, at + PREFETCH_BYTES,
                           group_bytes);
        vector group[MAX_GROUP];
        UNROLLED for (size_t i = 0; i < MAX_GROUP; i++) group[i] = load(in + at + i * VECTOR_BYTES);
        store_group(out + at, group, MAX_GROUP, true);
    }
    memcpy(out + at, in + at, bytes - at);
    finish_streaming();
}

INLINE void copy_group(char *to, const char *from, bool streaming) {
    vector group[MAX_GROUP];
    UNROLLED for (size_t i = 0; i < MAX_GROUP; i++) group[i] = load(from + i * VECTOR_BYTES);
    store_group(to, group, MAX_GROUP, streaming);
}

INLINE void refill_groups(mc_refill_args args, bool streaming) {
    const size_t step = (size_t)MAX_GROUP * VECTOR_BYTES;
    for (size_t at = 0; at < args.bytes; at += step) {
        if (args.bytes - at > PREFETCH_BYTES) {
            UNROLLED for (size_t line = 0; line < step; line += LINE_BYTES)
                __builtin_prefetch(args.chunk + at + PREFETCH_BYTES + line, 1 /* to write */);
        }
        copy_group(args.received + at, args.chunk + at, streaming);
        copy_group(args.chunk + at, args.sent + at, false);
        if (args.kept_to)
            copy_group(args.kept_to + at, args.kept + at, streaming);
    }
}

static void refill(const mc_refill_args *args) {
    if (args->streaming) {
        refill_groups(*args, true);
        finish_streaming();
    } else {
        refill_groups(*args, false);
    }
}

#endif
