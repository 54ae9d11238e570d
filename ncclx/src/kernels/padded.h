/* An all-to-all whose counts only the device knows. Each pair exchanges a slot of fixed size: a
 * header with the true count, and room for the maximum number of rows. A planning kernel checks
 * every count once, and the copying kernels use only its plan. */
#ifndef NCCLX_KERNELS_PADDED_H
#define NCCLX_KERNELS_PADDED_H

#include "alarm.h"
#include "numbers.h"

typedef struct ncclx_slot {
    int64_t rows;
    int64_t is_bad; /* the sender's input is bad */
} ncclx_slot;

/* A rank's rows among those that are packed in rank order. */
typedef struct ncclx_span {
    size_t start, rows;
} ncclx_span;

/* A row that has come back for a token: its entry in the list of indices, and its offset. */
typedef struct ncclx_copy {
    size_t entry, offset;
} ncclx_copy;

typedef struct ncclx_padded {
    const char *from;
    char *to;
    const int64_t *send_counts;
    const int64_t *picks;    /* NULL, or which rows of `from` are sent */
    const int64_t *expected; /* NULL, or the counts that must arrive */
    int64_t *learned;        /* NULL, or where the counts that arrive go */
    size_t row_bytes, max_rows;
    size_t send_rows, from_rows, recv_rows; /* bounds of the two sums of counts, and of `picks` */
    int ranks;
    ncclx_alarm alarm;
    ncclx_divisor packed_pieces, unpacked_pieces, row_pieces; /* in a slot, and in a row */

    /* Scratch memory. */
    char *outgoing, *incoming; /* a slot for each rank */
    size_t slot_bytes;
    ncclx_span *sent, *received; /* one for each rank */
    unsigned *refused;           /* whether nothing may be written to `to` */

    /* For combine, which sums what arrives into the `to_rows` rows that `targets` names. */
    const int64_t *targets;
    const float *weights;
    size_t to_rows, max_copies;
    ncclx_type type;
    unsigned *copy_counts; /* scratch: for each row, from zero */
    ncclx_copy *copies;    /* scratch: `max_copies` for each row */
} ncclx_padded;

NCCLX_LOGIC ncclx_slot *ncclx_slot_of(const ncclx_padded *all, char *slots, size_t rank) {
    return (ncclx_slot *)(void *)(slots + rank * all->slot_bytes);
}

/* Picked rows are moved one by one; the others as one long row. */
NCCLX_LOGIC size_t ncclx_pieces_in_slot(const ncclx_padded *all, bool picked) {
    return picked ? all->max_rows * ncclx_pieces(all->row_bytes)
                  : ncclx_pieces(all->max_rows * all->row_bytes);
}

/* An item is a rank. Each checks all the counts, so that all come to the same result. */
NCCLX_LOGIC void ncclx_plan_sends_item(const ncclx_padded *all, size_t item) {
    ncclx_span span = {0, 0};
    size_t sum = 0;
    bool bad = false;
    for (size_t rank = 0; rank < (size_t)all->ranks && !bad; rank++) {
        int64_t count = all->send_counts[rank];
        if (rank == item) {
            span.start = sum;
            span.rows = (size_t)count;
        }
        sum += (size_t)count;
        bool too_long = (size_t)count > all->max_rows;
        bad = too_long || sum > all->send_rows;
        if (bad && item == 0)
            ncclx_raise(all->alarm, too_long ? NCCLX_BAD_COUNT : NCCLX_SENDS_TOO_MUCH, rank,
                        too_long ? count : (int64_t)sum);
    }
    span.rows = bad ? 0 : span.rows;
    all->sent[item] = span;
    ncclx_slot *slot = ncclx_slot_of(all, all->outgoing, item);
    slot->rows = (int64_t)span.rows;
    slot->is_bad = bad;
}

/* An item is a piece of a slot. */
NCCLX_LOGIC void ncclx_pack_item(const ncclx_padded *all, size_t item) {
    size_t rank = ncclx_divide(&item, &all->packed_pieces);
    ncclx_span span = all->sent[rank];
    ncclx_slot *slot = ncclx_slot_of(all, all->outgoing, rank);
    char *to = (char *)(slot + 1);
    size_t source = span.start, length = span.rows * all->row_bytes;
    if (all->picks) {
        size_t row = ncclx_divide(&item, &all->row_pieces);
        if (row >= span.rows)
            return;
        source = (size_t)all->picks[span.start + row];
        if (source >= all->from_rows) {
            slot->is_bad = 1;
            ncclx_raise(all->alarm, NCCLX_BAD_INDEX, span.start + row, (int64_t)source);
            return;
        }
        to += row * all->row_bytes;
        length = all->row_bytes;
    }
    size_t at = item * NCCLX_PIECE;
    if (at < length)
        ncclx_move(to + at, all->from + source * all->row_bytes + at,
                   ncclx_min(NCCLX_PIECE, length - at));
}

/* An item is a rank. */
NCCLX_LOGIC void ncclx_plan_receives_item(const ncclx_padded *all, size_t item) {
    ncclx_span span = {0, 0};
    size_t sum = 0;
    bool bad = false;
    for (size_t rank = 0; rank < (size_t)all->ranks && !bad; rank++) {
        ncclx_slot slot = *ncclx_slot_of(all, all->incoming, rank);
        if (rank == item) {
            span.start = sum;
            span.rows = (size_t)slot.rows;
        }
        sum += (size_t)slot.rows;
        bool is_bad = slot.is_bad || (size_t)slot.rows > all->max_rows;
        bool unexpected = all->expected && all->expected[rank] != slot.rows;
        bad = is_bad || unexpected || sum > all->recv_rows;
        if (bad && item == 0)
            ncclx_raise(all->alarm,
                        is_bad       ? NCCLX_BAD_PEER
                        : unexpected ? NCCLX_UNEXPECTED
                                     : NCCLX_GETS_TOO_MUCH,
                        rank, unexpected ? slot.rows : (int64_t)sum);
    }
    span.rows = bad ? 0 : span.rows;
    all->received[item] = span;
    if (all->learned)
        all->learned[item] = (int64_t)span.rows;
    if (item == 0)
        *all->refused = bad;
}

/* An item is a piece of a slot. */
NCCLX_LOGIC void ncclx_unpack_item(const ncclx_padded *all, size_t item) {
    size_t rank = ncclx_divide(&item, &all->unpacked_pieces), at = item * NCCLX_PIECE;
    ncclx_span span = all->received[rank];
    size_t length = span.rows * all->row_bytes;
    const char *from = (const char *)(ncclx_slot_of(all, all->incoming, rank) + 1);
    if (at < length)
        ncclx_move(all->to + span.start * all->row_bytes + at, from + at,
                   ncclx_min(NCCLX_PIECE, length - at));
}

/* Lists the copies of each token. An item is a row of a slot. */
NCCLX_LOGIC void ncclx_list_copies_item(const ncclx_padded *all, size_t item) {
    size_t rank = item / all->max_rows, row = item % all->max_rows;
    ncclx_span span = all->received[rank];
    if (row >= span.rows)
        return;
    ncclx_copy copy = {span.start + row,
                       rank * all->slot_bytes + sizeof(ncclx_slot) + row * all->row_bytes};
    size_t token = (size_t)all->targets[copy.entry];
    bool known = token < all->to_rows;
    size_t place = known ? ncclx_count_up(&all->copy_counts[token]) : all->max_copies;
    if (place < all->max_copies) {
        all->copies[token * all->max_copies + place] = copy;
    } else {
        *all->refused = 1;
        ncclx_raise(all->alarm, known ? NCCLX_TOO_MANY_COPIES : NCCLX_BAD_INDEX, copy.entry,
                    (int64_t)token);
    }
}

/* The copies were listed in any order, but a sum needs a fixed one. An item is a token. */
NCCLX_LOGIC void ncclx_sort_copies_item(const ncclx_padded *all, size_t item) {
    ncclx_copy *copies = all->copies + item * all->max_copies;
    size_t count = *all->refused ? 0 : all->copy_counts[item];
    for (size_t next = 1; next < count; next++) {
        ncclx_copy copy = copies[next];
        size_t place = next;
        for (; place > 0 && copies[place - 1].entry > copy.entry; place--)
            copies[place] = copies[place - 1];
        copies[place] = copy;
    }
}

NCCLX_LOGIC void ncclx_sum_piece(const ncclx_padded *all, ncclx_type type, size_t item) {
    size_t token = ncclx_divide(&item, &all->row_pieces), at = item * NCCLX_PIECE;
    size_t size = ncclx_size_of(type), bytes = all->row_bytes - at, count = all->copy_counts[token];
    const ncclx_copy *copies = all->copies + token * all->max_copies;
    double wide_sums[2] = {0, 0};
    float sums[NCCLX_PIECE] = {0};
    NCCLX_ROLLED
    for (size_t k = 0; k < count; k++) {
        ncclx_piece piece = ncclx_load_piece(all->incoming + copies[k].offset + at, bytes, size);
        float weight = all->weights ? all->weights[copies[k].entry] : 1;
        NCCLX_EACH_LANE(size) {
            if (type == NCCLX_FLOAT64)
                wide_sums[lane % 2] +=
                    ncclx_double_of(ncclx_element(piece, lane * size, size)) * weight;
            else
                sums[lane] += ncclx_float_at(piece, type, lane) * weight;
        }
    }
    ncclx_piece result = {0, 0};
    NCCLX_EACH_LANE(size)
        ncclx_insert(&result, lane * size, size,
                     type == NCCLX_FLOAT64 ? ncclx_bits_of_double(wide_sums[lane % 2])
                                           : ncclx_narrow(type, sums[lane]));
    ncclx_store_piece(all->to + token * all->row_bytes + at, bytes, size, result);
}

/* An item is a piece of a token. */
NCCLX_LOGIC void ncclx_sum_copies_item(const ncclx_padded *all, size_t item) {
    if (*all->refused)
        return;
    if (all->type == NCCLX_FLOAT64)
        ncclx_sum_piece(all, NCCLX_FLOAT64, item);
    else
        NCCLX_FOR_NARROW_TYPE(all->type, ncclx_sum_piece, all, item);
}

#endif
