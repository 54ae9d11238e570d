/* The calls that need no communicator. */
#include "leaves/config/config.h"

#include <meshcomms/trace.h>

#include <pthread.h>

const char *mc_version(void) {
    return rt_version();
}

mc_status mc_instruction_set(const char **name) {
    if (!name)
        return mc_fail(MC_INVALID_ARGUMENT, "instruction_set: name is NULL");
    mc_config config;
    mc_status status = mc_config_load(&config);
    if (status == MC_OK)
        *name = config.kernels->name;
    return status;
}

const char *mc_counter_at(size_t index, uint64_t *value) {
    return rt_counter_at(index, value);
}

typedef struct log_target {
    mc_log_sink sink;
    void *context;
} log_target;

/* The two enums have the same values. */
static void forward_line(void *context, rt_log_level level, const char *line) {
    const log_target *target = context;
    target->sink(target->context, (mc_log_level)level, line);
}

void mc_set_log_sink(mc_log_sink sink, void *context) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    /* Two targets alternate, since the old one is in use until the transport has taken the new
     * one. */
    static log_target targets[2];
    static int turn;
    pthread_mutex_lock(&lock);
    turn = !turn;
    targets[turn] = (log_target){sink, context};
    rt_set_log_sink(sink ? forward_line : NULL, &targets[turn]);
    pthread_mutex_unlock(&lock);
}
