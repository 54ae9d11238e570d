/* One rank's buffers, and the measuring of a call on them. */
#ifndef PERF_BENCH_H
#define PERF_BENCH_H

#include "collective.h"
#include "device.h"
#include "options.h"
#include "row.h"
#include "values.h"

typedef struct perf_bench {
    const perf_options *options;
    mc_comm *comm;  /* runs the calls */
    mc_comm *world; /* the same, or all groups: they start together, and share their results */
    /* Calls that are pending together cannot share buffers, so each has a slot in both of these. */
    char *inputs, *outputs;
    mc_registration *input_registration, *output_registration;
    /* With a device, the calls run on these twins, and the slots above only fill and check them. */
    perf_device *device;
    mc_call device_call;
    char *device_inputs, *device_outputs;
    size_t slot_bytes;
    int slots;
    mc_request **requests;
    mc_persistent **recorded;
    perf_window input_window, output_window;
    struct perf_sample *samples; /* one from each rank */
    void *scratch;
    double *iteration_times; /* with -I: those of a row's two placements, and room to sort them */
} perf_bench;

/* Returns false if memory is lacking. Close the bench either way. `device` may be NULL. */
bool perf_bench_open(perf_bench *bench, const perf_options *options, mc_comm *world, mc_comm *comm,
                     perf_device *device);
void perf_bench_close(perf_bench *bench);

/* Collective calls that put the buffers in windows, if the description uses any, and take them out
 * again. Withdraw them even if exposing failed. */
mc_status perf_bench_expose(perf_bench *bench);
mc_status perf_bench_withdraw(perf_bench *bench);

/* Makes the call once, untimed and unchecked. */
mc_status perf_bench_warm_up(perf_bench *bench, const perf_values *values, int root, size_t bytes);

/* Checks and times one nominal size. A collective call, which gives every rank the same row. */
mc_status perf_bench_measure(perf_bench *bench, const perf_values *values, int root, size_t bytes,
                             perf_row *row);

#endif
