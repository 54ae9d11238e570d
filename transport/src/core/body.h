/* Where one frame's payload comes from, or goes: a list of runs, used up from the front. */
#ifndef RT_BODY_H
#define RT_BODY_H

#include "core/wire.h"

#include <string.h>

/* The kernel spends more on a run shorter than this than a copy through a buffer costs. */
#define RT_SHORT_RUN 128

typedef struct rt_body {
    size_t bytes;      /* that remain */
    size_t first, end; /* the runs that remain */
    bool is_guarded;   /* they are registered memory, to be touched only while `claim` is pinned */
    rt_claim claim;
    struct iovec runs[RT_MAX_RUNS + 2]; /* with room at each end for a buffer of heads */
} rt_body;

static inline void rt_body_clear(rt_body *body) {
    body->bytes = 0;
    body->first = body->end = 1;
    body->is_guarded = false;
}

static inline void rt_body_add(rt_body *body, void *data, size_t bytes) {
    struct iovec *last = &body->runs[body->end - 1];
    if (body->bytes > 0 && (uintptr_t)last->iov_base + last->iov_len == (uintptr_t)data)
        last->iov_len += bytes;
    else if (bytes > 0)
        body->runs[body->end++] = (struct iovec){data, bytes};
    body->bytes += bytes;
}

static inline void rt_body_add_spans(rt_body *body, const rt_frame *frame) {
    body->is_guarded = true;
    body->claim = frame->claim;
    for (size_t i = 0; i < frame->count; i++) {
        const rt_span *span = &frame->spans[i];
        for (uint64_t run = 0; run < span->repeat; run++)
            rt_body_add(body, (void *)(uintptr_t)(span->address + run * span->stride), span->bytes);
    }
}

static inline bool rt_body_is_fragmented(const rt_body *body) {
    return body->bytes < (body->end - body->first) * RT_SHORT_RUN;
}

/* Uses up as much of `most` bytes as the first run has, and returns them. */
static inline struct iovec rt_body_next(rt_body *body, size_t most) {
    struct iovec *run = &body->runs[body->first];
    struct iovec part = {run->iov_base, run->iov_len < most ? run->iov_len : most};
    run->iov_base = (char *)run->iov_base + part.iov_len;
    run->iov_len -= part.iov_len;
    body->first += run->iov_len == 0;
    body->bytes -= part.iov_len;
    return part;
}

static inline void rt_body_skip(rt_body *body, size_t bytes) {
    while (bytes > 0)
        bytes -= rt_body_next(body, bytes).iov_len;
}

static inline void rt_body_scatter(rt_body *body, const uint8_t *from, size_t bytes) {
    for (size_t at = 0; at < bytes;) {
        struct iovec part = rt_body_next(body, bytes - at);
        memcpy(part.iov_base, from + at, part.iov_len);
        at += part.iov_len;
    }
}

/* Takes all that remains. */
static inline void rt_body_gather(rt_body *body, uint8_t *to) {
    while (body->bytes > 0) {
        struct iovec part = rt_body_next(body, SIZE_MAX);
        memcpy(to, part.iov_base, part.iov_len);
        to += part.iov_len;
    }
}

#endif
