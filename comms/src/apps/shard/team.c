#include "apps/shard/team.h"

#include "leaves/config/config.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const mc_kernels *kernels_named(const char *name) {
    static const rt_isa sets[] = {RT_ISA_AVX512, RT_ISA_AVX2};
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        const mc_kernels *kernels = mc_kernels_for(sets[i]);
        if (kernels && strcmp(kernels->name, name) == 0)
            return kernels;
    }
    return mc_kernels_for(RT_ISA_PORTABLE);
}

mc_status mc_team_init(mc_team *team, mc_comm *comm, const char *operation) {
    mc_config config = {0};
    const char *instruction_set = NULL;
    mc_status status = comm ? mc_comm_settings(comm, operation, &config.timeout, &instruction_set)
                            : mc_config_load(&config);
    *team = (mc_team){.comm = comm,
                      .operation = operation,
                      .rank = comm ? mc_rank(comm) : 0,
                      .size = comm ? mc_size(comm) : 1,
                      .kernels = instruction_set ? kernels_named(instruction_set) : config.kernels,
                      .default_timeout = config.timeout};
    return status;
}

bool mc_team_is_broken(const void *team) {
    mc_comm *comm = ((const mc_team *)team)->comm;
    mc_error last;
    mc_error_recall(&last, MC_ABORTED);
    if (!comm || mc_comm_status(comm) == MC_OK)
        return false;
    mc_raise(&last);
    return true;
}

mc_status mc_team_vote(mc_team *team, mc_vote own) {
    if (!team->votes && !(team->votes = calloc((size_t)team->size, sizeof *team->votes)))
        return mc_comm_fail(team->comm, team->operation, MC_OUT_OF_MEMORY, "out of memory");
    return mc_agree(team->comm, team->operation, own, NULL, team->votes, team->timeout);
}

mc_strbuf mc_team_str(const mc_team *team) {
    return mc_format("%s on \"%s\"", team->operation, mc_comm_name(team->comm));
}

mc_status mc_blame_self(const mc_team *team, mc_status status, const char *subject) {
    if (status == MC_OK)
        return MC_OK;
    mc_ranks self = mc_ranks_of(team->rank);
    mc_error error;
    mc_error_set(&error, status, &self, "%s: rank %d: %s%s%s", mc_team_str(team).text, team->rank,
                 subject ? subject : "", subject ? ": " : "", rt_last_error());
    return mc_raise(&error);
}

mc_status mc_fail_on_dissent(const mc_team *team, const mc_dissent *dissent, const char *format,
                             ...) {
    char text[RT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    mc_error error;
    mc_error_set(&error, MC_MISMATCH, &dissent->minority, "%s: %s", mc_team_str(team).text, text);
    return mc_raise(&error);
}

mc_status mc_check_blocking_call(const mc_call *call, mc_call *given) {
    if (rt_copy_options(call, given, sizeof *given, "mc_call") != RT_OK)
        return MC_INVALID_ARGUMENT;
    given->size = sizeof *given;
    if (!(given->timeout >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "the call's timeout is %g, not 0 or more seconds",
                       given->timeout);
    if (given->request || given->callback || given->persistent || given->reserved)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "it blocks, and takes no request, callback, persistent or reserved field");
    if (given->memory != MC_MEMORY_HOST && given->memory != MC_MEMORY_DEVICE)
        return mc_fail(MC_INVALID_ARGUMENT, "memory %d is not an mc_memory_kind",
                       (int)given->memory);
    return MC_OK;
}
