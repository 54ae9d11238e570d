/* One description for every one-sided call, and a cursor that cuts it into contiguous runs. */
#ifndef RT_CURSOR_H
#define RT_CURSOR_H

#include <rt/base.h>

/* Its local side has been checked, and so has that each piece fits its rt_remote. */
typedef struct rt_transfer {
    const rt_piece *pieces;
    size_t count;
    const rt_box *box; /* if set, there is one piece, and the box is not empty */
    uint64_t box_span; /* remote bytes from the start of its first run to the end of its last */
    uint64_t bytes;    /* that move, in all */
    bool write;
} rt_transfer;

/* The bytes from the piece's remote address that its key must allow. If 0, the key is ignored. */
static inline uint64_t rt_piece_span(const rt_transfer *transfer, const rt_piece *piece) {
    if (transfer->box)
        return transfer->box_span;
    return transfer->write ? piece->local.bytes : piece->remote.bytes;
}

typedef struct rt_run {
    const rt_piece *piece; /* for its key and its local registration */
    char *local;
    uint64_t remote;
    size_t bytes;
} rt_run;

/* Starts as all zeros. */
typedef struct rt_cursor {
    uint64_t moved; /* bytes handed out so far */
    size_t piece;
    size_t within_run;
    size_t local_offset, remote_offset; /* of the box's current run */
    size_t index[RT_MAX_DIMENSIONS];
} rt_cursor;

static inline void rt_cursor_step_box(rt_cursor *cursor, const rt_box *box) {
    for (size_t d = box->dimensions; d-- > 0;) {
        cursor->local_offset += box->local_stride[d];
        cursor->remote_offset += box->remote_stride[d];
        if (++cursor->index[d] < box->extent[d])
            return;
        cursor->index[d] = 0;
        cursor->local_offset -= box->local_stride[d] * box->extent[d];
        cursor->remote_offset -= box->remote_stride[d] * box->extent[d];
    }
}

/* The next run, of 1 to `most` bytes; false at the end. */
static inline bool rt_cursor_next(rt_cursor *cursor, const rt_transfer *transfer, size_t most,
                                  rt_run *run) {
    if (cursor->moved == transfer->bytes)
        return false;
    while (rt_piece_span(transfer, &transfer->pieces[cursor->piece]) == 0)
        cursor->piece++;
    const rt_piece *piece = &transfer->pieces[cursor->piece];
    size_t whole = transfer->box ? transfer->box->run_bytes : rt_piece_span(transfer, piece);
    size_t left = whole - cursor->within_run;
    *run = (rt_run){.piece = piece,
                    .local = (char *)piece->local.data + cursor->local_offset + cursor->within_run,
                    .remote = piece->remote.address + cursor->remote_offset + cursor->within_run,
                    .bytes = left < most ? left : most};
    cursor->moved += run->bytes;
    cursor->within_run = left <= most ? 0 : cursor->within_run + most;
    if (left <= most && transfer->box)
        rt_cursor_step_box(cursor, transfer->box);
    else if (left <= most)
        cursor->piece++;
    return true;
}

#endif
