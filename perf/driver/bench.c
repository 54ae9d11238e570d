#include "bench.h"

#include "../common/clock.h"
#include "check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAGE_BYTES = 4096
};

typedef struct perf_sample {
    double seconds, cpu_seconds; /* a call */
    uint64_t wrong;
} perf_sample;

/* A case in one of its two placements. */
typedef struct trial {
    const perf_bench *bench;
    const perf_values *values;
    perf_case test;
    char *in, *out; /* of the first slot */
    perf_call *call;
} trial;

static perf_case lay_out(const perf_bench *bench, mc_type type, int root, size_t bytes) {
    perf_case test = {.comm = bench->comm,
                      .rank = mc_rank(bench->comm),
                      .ranks = mc_size(bench->comm),
                      .root = root,
                      .type = type,
                      .on_device = bench->device ? &bench->device_call : NULL,
                      .scratch = bench->scratch,
                      .inputs = bench->input_window,
                      .outputs = bench->output_window};
    perf_this_collective.lay_out(&test, bytes / mc_type_size(type));
    return test;
}

static char *allocate_slots(const perf_bench *bench, mc_registration **registration) {
    size_t bytes;
    if (__builtin_mul_overflow(bench->slot_bytes, (size_t)bench->slots, &bytes))
        return NULL;
    void *buffer;
    if (perf_uses_mem_alloc(bench->options))
        return mc_mem_alloc(bytes, &buffer) == MC_OK ? buffer : NULL;
    buffer = aligned_alloc(PAGE_BYTES, bytes);
    if (buffer && bench->options->reports_memory)
        memset(buffer, 1, bytes); /* or its pages would count as the calls' */
    if (bench->options->memory != PERF_REGISTERED ||
        mc_mem_register(buffer, bytes, registration) == MC_OK)
        return buffer;
    free(buffer);
    return NULL;
}

static bool allocate_twins(perf_bench *bench) {
    size_t bytes = bench->slot_bytes * (size_t)bench->slots;
    bench->device_call = perf_device_call(bench->device);
    bench->device_inputs = perf_device_allocate(bench->device, bytes);
    bench->device_outputs = perf_device_allocate(bench->device, bytes);
    return bench->device_inputs && bench->device_outputs;
}

bool perf_bench_open(perf_bench *bench, const perf_options *options, mc_comm *world, mc_comm *comm,
                     perf_device *device) {
    *bench = (perf_bench){.options = options, .comm = comm, .world = world, .device = device};
    bench->slots = perf_waits_after_call(options) ? 1 : options->group_calls;
    /* Single bytes are rounded down least, so no type needs more. */
    size_t bytes = lay_out(bench, MC_UINT8, 0, options->sweep.max_bytes).size +
                   (size_t)options->unalign * sizeof(uint64_t);
    bench->slot_bytes = (bytes / PAGE_BYTES + 1) * PAGE_BYTES;
    bench->inputs = allocate_slots(bench, &bench->input_registration);
    bench->outputs = allocate_slots(bench, &bench->output_registration);
    size_t ranks = (size_t)mc_size(comm);
    bench->requests = (mc_request **)calloc((size_t)bench->slots, sizeof(mc_request *));
    bench->recorded = (mc_persistent **)calloc((size_t)bench->slots, sizeof(mc_persistent *));
    bench->samples = calloc((size_t)mc_size(world), sizeof(perf_sample));
    bench->iteration_times =
        calloc(options->times_iterations ? (size_t)options->iterations : 1, 3 * sizeof(double));
    bench->scratch = malloc(ranks * perf_this_collective.scratch_per_rank + 1);
    return bench->inputs && bench->outputs && bench->requests && bench->recorded &&
           bench->samples && bench->scratch && bench->iteration_times &&
           (!device || allocate_twins(bench));
}

void perf_bench_close(perf_bench *bench) {
    mc_mem_deregister(bench->input_registration);
    mc_mem_deregister(bench->output_registration);
    if (perf_uses_mem_alloc(bench->options)) {
        mc_mem_free(bench->inputs);
        mc_mem_free(bench->outputs);
    } else {
        free(bench->inputs);
        free(bench->outputs);
    }
    perf_device_free(bench->device, bench->device_inputs);
    perf_device_free(bench->device, bench->device_outputs);
    free((void *)bench->requests);
    free((void *)bench->recorded);
    free(bench->samples);
    free(bench->scratch);
    free(bench->iteration_times);
}

static mc_status expose(const perf_bench *bench, char *slots, perf_window *window) {
    window->base = slots;
    return mc_window_create(bench->comm, slots, bench->slot_bytes * (size_t)bench->slots,
                            &window->handle);
}

mc_status perf_bench_expose(perf_bench *bench) {
    if (!perf_this_collective.uses_windows)
        return MC_OK;
    mc_status status = expose(bench, bench->inputs, &bench->input_window);
    return status == MC_OK ? expose(bench, bench->outputs, &bench->output_window) : status;
}

mc_status perf_bench_withdraw(perf_bench *bench) {
    mc_status first = mc_window_free(bench->input_window.handle);
    mc_status second = mc_window_free(bench->output_window.handle);
    bench->input_window.handle = bench->output_window.handle = NULL;
    return second != MC_OK ? second : first;
}

static char *in_slot(const trial *run, char *first, int slot) {
    return first + (size_t)slot * run->bench->slot_bytes;
}

static char *twin_of(const perf_bench *bench, char *place) {
    uintptr_t offset = (uintptr_t)place - (uintptr_t)bench->inputs;
    if (offset < bench->slot_bytes * (size_t)bench->slots)
        return bench->device_inputs + offset;
    return bench->device_outputs + (place - bench->outputs);
}

static mc_status call_slot(const trial *run, int slot, const mc_call *options) {
    if (run->bench->recorded[slot])
        return mc_start(run->bench->recorded[slot], options);
    char *in = in_slot(run, run->in, slot), *out = in_slot(run, run->out, slot);
    if (run->bench->device)
        return run->call(&run->test, twin_of(run->bench, in), twin_of(run->bench, out), options);
    return run->call(&run->test, in, out, options);
}

static mc_status plan_calls(const trial *run) {
    return perf_this_collective.plan ? perf_this_collective.plan(&run->test) : MC_OK;
}

static mc_status record_calls(const trial *run) {
    double factor = perf_factor(run->test.rank);
    mc_call options =
        run->bench->device ? run->bench->device_call : (mc_call){.size = sizeof options};
    options.factor = run->test.op == MC_PREMUL_SUM ? &factor : NULL;
    mc_status status = MC_OK;
    for (int slot = 0; slot < run->bench->slots && status == MC_OK; slot++) {
        options.persistent = &run->bench->recorded[slot];
        status = call_slot(run, slot, &options);
    }
    return status;
}

static void forget_calls(const trial *run) {
    const perf_bench *bench = run->bench;
    if (perf_this_collective.forget_plan)
        perf_this_collective.forget_plan(&run->test);
    for (int slot = 0; slot < bench->slots; slot++) {
        mc_persistent_free(bench->recorded[slot]);
        bench->recorded[slot] = NULL;
    }
}

static mc_status call_together(const trial *run, mc_call options) {
    mc_request **requests = run->bench->requests;
    mc_status status = MC_OK;
    for (int slot = 0; slot < run->bench->slots && status == MC_OK; slot++) {
        options.request = &requests[slot];
        status = call_slot(run, slot, &options);
    }
    /* Even after an error, since the buffers are the library's until then. */
    for (int slot = 0; slot < run->bench->slots; slot++) {
        mc_status result = requests[slot] ? mc_request_wait(requests[slot]) : MC_OK;
        if (result != MC_OK)
            status = result; /* the latest, which mc_last_error describes */
        mc_request_free(requests[slot]);
        requests[slot] = NULL;
    }
    return status;
}

static mc_status after_call(const perf_bench *bench) {
    return bench->options->blocking == PERF_BARRIER_AFTER_CALL ? mc_barrier(bench->world, NULL)
                                                               : MC_OK;
}

/* As in nccl-tests, calls pile up on the stream, unless -z says not. Their errors are sticky. */
static mc_status enqueue_passes(const trial *run, int64_t passes, bool may_wait) {
    const perf_bench *bench = run->bench;
    double factor = perf_factor(run->test.rank);
    mc_call options = bench->device_call;
    options.factor = &factor;
    mc_status status = MC_OK;
    for (int64_t call = 0; call < passes * bench->slots && status == MC_OK; call++) {
        mc_request *request = NULL;
        options.request = &request;
        status = call_slot(run, (int)(call % bench->slots), &options);
        if (status == MC_OK && may_wait && perf_waits_after_call(bench->options))
            status = request ? mc_request_wait(request) : perf_device_wait(bench->device);
        if (status == MC_OK && may_wait)
            status = after_call(bench);
        mc_request_free(request);
    }
    return status;
}

static mc_status capture_passes(const trial *run, int64_t passes) {
    mc_status status = perf_device_begin_graph(run->bench->device);
    if (status != MC_OK)
        return status;
    return perf_device_end_graph(run->bench->device, enqueue_passes(run, passes, false));
}

static mc_status launch_graph(const trial *run, int launches) {
    mc_status status = MC_OK;
    for (int i = 0; i < launches && status == MC_OK; i++)
        status = perf_device_launch_graph(run->bench->device);
    return status;
}

/* Waits for what was enqueued, unless that failed with `status`. */
static mc_status drain(const trial *run, mc_status status) {
    return status == MC_OK && run->bench->device ? perf_device_wait(run->bench->device) : status;
}

/* Each pass makes one call for each slot. A device's may still be on its stream afterwards. */
static mc_status start_passes(const trial *run, int64_t passes) {
    if (run->bench->device)
        return enqueue_passes(run, passes, true);
    double factor = perf_factor(run->test.rank);
    bool has_factor = run->test.op == MC_PREMUL_SUM;
    mc_call options = {.size = sizeof options, .factor = has_factor ? &factor : NULL};
    mc_status status = MC_OK;
    for (int64_t pass = 0; pass < passes && status == MC_OK; pass++) {
        if (run->bench->slots > 1)
            status = call_together(run, options);
        else
            status = call_slot(run, 0, has_factor ? &options : NULL);
        if (status == MC_OK)
            status = after_call(run->bench);
    }
    return status;
}

static mc_status run_passes(const trial *run, int64_t passes) {
    return drain(run, start_passes(run, passes));
}

/* Peers reach a window without asking, so none may be in a call while its contents are set. */
static mc_status fence(const trial *run) {
    return perf_this_collective.uses_windows ? mc_barrier(run->test.comm, NULL) : MC_OK;
}

static mc_status mirror(const trial *run, char *place, size_t count, bool to_device) {
    if (!run->bench->device)
        return MC_OK;
    char *twin = twin_of(run->bench, place);
    return perf_device_copy(run->bench->device, to_device ? twin : place, to_device ? place : twin,
                            count * mc_type_size(run->test.type));
}

static mc_status prepare(const trial *run, size_t seed) {
    mc_status status = fence(run);
    for (int slot = 0; slot < run->bench->slots && status == MC_OK; slot++) {
        char *in = in_slot(run, run->in, slot), *out = in_slot(run, run->out, slot);
        perf_prepare(&run->test, run->values, seed + (size_t)slot, in, out);
        status = mirror(run, in, run->test.in_count, true);
        if (status == MC_OK)
            status = mirror(run, out, run->test.out_count, true);
    }
    return status == MC_OK ? fence(run) : status;
}

static mc_status check(const trial *run, uint64_t *wrong) {
    for (int i = 0; i < run->bench->options->checks; i++) {
        size_t seed = (size_t)(i + 1) * (size_t)run->bench->slots;
        mc_status status = prepare(run, seed);
        bool uses_graph = run->bench->options->graph_launches > 0;
        if (status == MC_OK && uses_graph)
            status = capture_passes(run, 1);
        if (status == MC_OK)
            status = uses_graph ? drain(run, launch_graph(run, 1)) : run_passes(run, 1);
        for (int slot = 0; slot < run->bench->slots && status == MC_OK; slot++)
            status = mirror(run, in_slot(run, run->out, slot), run->test.out_count, false);
        if (status != MC_OK)
            return status;
        for (int slot = 0; slot < run->bench->slots; slot++)
            *wrong += perf_count_wrong(&run->test, run->values, seed + (size_t)slot,
                                       in_slot(run, run->out, slot));
    }
    return MC_OK;
}

/* For -I and -z 3. `times`, unless NULL, gets each iteration's seconds, which on a device its
 * events give later. The time in barriers is added to `untimed`. */
static mc_status start_iterations(const trial *run, int passes, double *times, double *untimed) {
    const perf_bench *bench = run->bench;
    bool has_marks = times && bench->device;
    bool has_barrier = bench->options->blocking == PERF_BARRIER_AFTER_ITERATION;
    mc_status status = MC_OK;
    for (size_t i = 0; i < (size_t)bench->options->iterations && status == MC_OK; i++) {
        double start = perf_now();
        status = has_marks ? perf_device_mark(bench->device, 2 * i) : MC_OK;
        if (status == MC_OK)
            status = start_passes(run, passes);
        if (status == MC_OK && has_marks)
            status = perf_device_mark(bench->device, 2 * i + 1);
        status = has_barrier ? drain(run, status) : status;
        double end = perf_now();
        if (times)
            times[i] = end - start;
        if (status == MC_OK && has_barrier) {
            status = mc_barrier(bench->world, NULL);
            *untimed += perf_now() - end;
        }
    }
    return status;
}

static mc_status time_calls(const trial *run, perf_sample *sample, double *times) {
    const perf_options *options = run->bench->options;
    int passes = options->group_calls / run->bench->slots; /* in one iteration */
    mc_status status = prepare(run, 0);
    if (status == MC_OK)
        status = run_passes(run, (int64_t)options->warmups * passes);
    int launches = options->graph_launches;
    if (status == MC_OK && launches)
        status = capture_passes(run, (int64_t)options->iterations * passes);
    if (status == MC_OK)
        status = mc_barrier(run->bench->world, NULL);
    if (status != MC_OK)
        return status;
    double calls = (double)options->iterations * options->group_calls * (launches ? launches : 1);
    double untimed = 0, start = perf_now();
    if (launches)
        status = launch_graph(run, launches);
    else if (times || options->blocking == PERF_BARRIER_AFTER_ITERATION)
        status = start_iterations(run, passes, times, &untimed);
    else
        status = start_passes(run, (int64_t)options->iterations * passes);
    sample->seconds = sample->cpu_seconds = (perf_now() - start - untimed) / calls;
    if (!run->bench->device)
        return status;
    status = drain(run, status);
    sample->seconds = (perf_now() - start - untimed) / calls;
    for (size_t i = 0; times && i < (size_t)options->iterations && status == MC_OK; i++)
        status = perf_device_elapsed(run->bench->device, 2 * i, &times[i]);
    return status;
}

static mc_status summarize_iterations(const perf_bench *bench, double *times,
                                      perf_measurement *measured) {
    const perf_options *options = bench->options;
    size_t count = (size_t)options->iterations, skipped = (size_t)options->skipped_iterations;
    for (size_t i = 0; i < count; i++)
        times[i] *= 1e6 / options->group_calls;
    mc_status status = mc_all_reduce(bench->world, times, times, count, MC_FLOAT64, MC_MAX, NULL);
    double *sorted = memcpy(bench->iteration_times + 2 * count, times, count * sizeof *times);
    measured->iterations = times;
    measured->spread = perf_spread_of(sorted + skipped, count - skipped);
    return status;
}

static double merge(double shown, double seconds, int rank, perf_average average) {
    if (average == PERF_MEAN)
        return shown + (seconds - shown) / (rank + 1);
    if (average == PERF_RANK_0)
        return shown;
    return average == PERF_FASTEST ? fmin(shown, seconds) : fmax(shown, seconds);
}

static perf_sample sample_shown(const perf_sample *samples, int ranks, perf_average average) {
    perf_sample shown = samples[0];
    for (int rank = 1; rank < ranks; rank++) {
        shown.seconds = merge(shown.seconds, samples[rank].seconds, rank, average);
        shown.cpu_seconds = merge(shown.cpu_seconds, samples[rank].cpu_seconds, rank, average);
        shown.wrong += samples[rank].wrong;
    }
    return shown;
}

static double bus_factor(const perf_case *test) {
    if (test->is_second && perf_this_collective.second_bus_factor)
        return perf_this_collective.second_bus_factor(test->ranks);
    return perf_this_collective.bus_factor(test->ranks);
}

/* `column` is 0 for a row's first placement, and 1 for its second. */
static mc_status measure(const trial *run, bool checked, int column, perf_row *row) {
    const perf_case *test = &run->test;
    const perf_options *options = run->bench->options;
    mc_comm *world = run->bench->world;
    double *times = options->times_iterations
                        ? run->bench->iteration_times + (size_t)column * (size_t)options->iterations
                        : NULL;
    perf_sample own = {0}, *samples = run->bench->samples;
    mc_status status = plan_calls(run);
    if (status == MC_OK && options->persistent)
        status = record_calls(run);
    if (status == MC_OK)
        status = time_calls(run, &own, times);
    /* So that checking does not slow a rank that is still being timed. */
    if (status == MC_OK)
        status = mc_barrier(world, NULL);
    if (status == MC_OK && checked)
        status = check(run, &own.wrong);
    forget_calls(run);
    if (status == MC_OK)
        status = mc_all_gather(world, &own, samples, sizeof own, MC_UINT8, NULL);
    if (status != MC_OK)
        return status;

    samples[mc_rank(world)] = own; /* a faulty all-gather must not hide what this rank saw */
    perf_sample shown = sample_shown(samples, mc_size(world), (perf_average)options->average);
    double gigabytes = (double)(test->size * mc_type_size(test->type)) * 1e-9;
    perf_measurement *measured = column ? &row->in_place : &row->out_of_place;
    *measured = (perf_measurement){
        .microseconds = (options->reports_cpu_time ? shown.cpu_seconds : shown.seconds) * 1e6,
        .checked = checked,
        .wrong = shown.wrong};
    measured->algorithm_bandwidth = shown.seconds > 0 ? gigabytes / shown.seconds : 0;
    measured->bus_bandwidth = measured->algorithm_bandwidth * bus_factor(test);
    return times ? summarize_iterations(run->bench, times, measured) : MC_OK;
}

static trial out_of_place(const perf_bench *bench, const perf_values *values, int root,
                          size_t bytes) {
    size_t offset = (size_t)bench->options->unalign * mc_type_size(values->type->id);
    trial run = {bench,
                 values,
                 lay_out(bench, values->type->id, root, bytes),
                 bench->inputs + offset,
                 bench->outputs + offset,
                 perf_this_collective.call};
    run.test.op = values->op ? values->op->id : MC_SUM;
    return run;
}

mc_status perf_bench_warm_up(perf_bench *bench, const perf_values *values, int root, size_t bytes) {
    trial run = out_of_place(bench, values, root, bytes);
    mc_status status = plan_calls(&run);
    if (status == MC_OK)
        status = prepare(&run, 0);
    if (status == MC_OK)
        status = run_passes(&run, 1);
    forget_calls(&run);
    return status;
}

mc_status perf_bench_measure(perf_bench *bench, const perf_values *values, int root, size_t bytes,
                             perf_row *row) {
    size_t element_bytes = mc_type_size(values->type->id);
    trial run = out_of_place(bench, values, root, bytes);
    *row = (perf_row){.bytes = run.test.size * element_bytes,
                      .count = run.test.count,
                      .type = values->type->name,
                      .op = values->op ? values->op->name : "none",
                      .root = perf_this_collective.has_root ? root : -1};

    bool checked = bench->options->checks > 0;
    mc_status status = measure(&run, checked, 0, row);
    if (status != MC_OK)
        return status;
    if (perf_this_collective.second_call) {
        run.call = perf_this_collective.second_call;
        run.test.is_second = true;
        perf_this_collective.lay_out(&run.test, bytes / element_bytes);
        return measure(&run, checked, 1, row);
    }
    if (perf_this_collective.lacks_in_place)
        return measure(&run, false, 1, row);
    run.in = run.out + run.test.in_start * element_bytes;
    run.out += run.test.out_start * element_bytes;
    return measure(&run, checked, 1, row);
}
