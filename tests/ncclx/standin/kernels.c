/* Runs ncclx's kernels' own logic on the host, and does the arithmetic of NCCL's reductions. */
#include "inside.h"

#include "kernels/kernels.h"

typedef void *(*translator)(const void *pointer);
#define MOVE(field) arguments->field = translate(arguments->field)

static void move_ncclx_local_reduce(ncclx_local_reduce *arguments, translator translate) {
    MOVE(out), MOVE(in), MOVE(factors);
}

static void move_ncclx_box_plan(ncclx_box_plan *arguments, translator translate) {
    MOVE(copy.to.data), MOVE(copy.from.data);
}

static void move_ncclx_store(ncclx_store *arguments, translator translate) {
    MOVE(to);
}

static void move_ncclx_counter(ncclx_counter *arguments, translator translate) {
    MOVE(count), MOVE(is_aborted);
}

static void move_ncclx_padded(ncclx_padded *arguments, translator translate) {
    MOVE(from), MOVE(to), MOVE(send_counts), MOVE(picks), MOVE(expected), MOVE(learned);
    MOVE(alarm.word), MOVE(outgoing), MOVE(incoming), MOVE(sent), MOVE(received), MOVE(refused);
    MOVE(targets), MOVE(weights), MOVE(copy_counts), MOVE(copies);
}

static void move_ncclx_sparse(ncclx_sparse *arguments, translator translate) {
    MOVE(values), MOVE(starts), MOVE(dense), MOVE(alarm.word), MOVE(counts), MOVE(cells);
}

static void move_ncclx_quantize(ncclx_quantize *arguments, translator translate) {
    MOVE(in), MOVE(out), MOVE(seed), MOVE(outgoing), MOVE(incoming);
}

#define RUNNER(name, type)                                                                         \
    static void run_##name(void *arguments, size_t items, translator translate) {                  \
        move_##type(arguments, translate);                                                         \
        while (items-- > 0)                                                                        \
            ncclx_##name##_item(arguments, items);                                                 \
    }
NCCLX_KERNELS(RUNNER)

#define ROW(name, type) {"ncclx_" #name "_kernel", sizeof(type), run_##name},
static const standin_kernel kernels[] = {NCCLX_KERNELS(ROW)};

const standin_kernel *standin_find_kernel(const char *name) {
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (strcmp(name, kernels[i].name) == 0)
            return &kernels[i];
    return NULL;
}

static const ncclx_type types[] = {NCCLX_INT8,     NCCLX_UINT8,       NCCLX_INT32,
                                   NCCLX_UINT32,   NCCLX_INT64,       NCCLX_UINT64,
                                   NCCLX_FLOAT16,  NCCLX_FLOAT32,     NCCLX_FLOAT64,
                                   NCCLX_BFLOAT16, NCCLX_FLOAT8_E4M3, NCCLX_FLOAT8_E5M2};

size_t standin_size_of(ncclDataType_t datatype) {
    return (unsigned)datatype < sizeof types / sizeof *types ? ncclx_size_of(types[datatype]) : 0;
}

static uint64_t combine(ncclx_type type, ncclx_op op, uint64_t a, uint64_t b) {
    if (type == NCCLX_FLOAT64)
        return ncclx_bits_of_double(
            ncclx_combine_doubles(op, ncclx_double_of(a), ncclx_double_of(b)));
    if (ncclx_is_floating(type))
        return ncclx_narrow(type, ncclx_combine_floats(op, ncclx_widen(type, (uint32_t)a),
                                                       ncclx_widen(type, (uint32_t)b)));
    uint64_t mask = UINT64_MAX >> (64 - 8 * ncclx_size_of(type));
    return mask & ncclx_combine_integers(type, op, ncclx_widen_integer(type, a),
                                         ncclx_widen_integer(type, b));
}

void standin_scale(char *data, size_t count, ncclDataType_t datatype, uint64_t factor) {
    size_t size = standin_size_of(datatype);
    for (char *at = data; at < data + count * size; at += size)
        ncclx_write(at, size, combine(types[datatype], NCCLX_PROD, ncclx_read(at, size), factor));
}

/* As in NCCL, an average of floats scales each term first, and one of integers divides a sum that
 * has wrapped. */
void standin_reduce(char *out, const char *inputs, int ranks, size_t count, ncclDataType_t datatype,
                    ncclRedOp_t op) {
    static const ncclx_op ops[] = {NCCLX_SUM, NCCLX_PROD, NCCLX_MAX, NCCLX_MIN, NCCLX_SUM};
    ncclx_type type = types[datatype];
    size_t size = ncclx_size_of(type), n = (size_t)ranks;
    bool scales = op == ncclAvg && ncclx_is_floating(type);
    uint64_t scale = type == NCCLX_FLOAT64 ? ncclx_bits_of_double(1.0 / ranks)
                     : scales              ? ncclx_narrow(type, 1.0F / (float)ranks)
                                           : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t result = 0;
        for (size_t k = 0, rank = i * n / count; k < n; k++) {
            rank = rank + 1 == n ? 0 : rank + 1;
            uint64_t term = ncclx_read(inputs + (rank * count + i) * size, size);
            term = scales ? combine(type, NCCLX_PROD, term, scale) : term;
            result = k == 0 ? term : combine(type, ops[op], result, term);
        }
        if (op == ncclAvg && !scales)
            result = ncclx_is_signed(type)
                         ? (uint64_t)((int64_t)ncclx_widen_integer(type, result) / ranks)
                         : result / n;
        ncclx_write(out + i * size, size, result);
    }
}
