#include "leaves/config/config.h"

#include "leaves/schedule/schedule.h"

#include <string.h>

mc_status mc_config_load(mc_config *config) {
    rt_settings settings;
    mc_status status = mc_from_transport(rt_settings_load(&settings));
    if (status != MC_OK)
        return status;
    *config = (mc_config){.name = "world",
                          .timeout = settings.timeout,
                          .kernels = mc_kernels_for(settings.isa),
                          .single_copy = settings.single_copy,
                          .deltas = settings.deltas,
                          .forced_provider = settings.transport,
                          .algorithm = mc_algorithm_number(settings.algorithm),
                          .replicas = settings.address_replicas};
    memcpy(config->secret, settings.job_secret, sizeof config->secret);
    if (config->algorithm < 0)
        return mc_fail(
            MC_INVALID_ARGUMENT,
            "MESHCOMMS_ALGO is \"%.64s\", but must be one of auto, tree, halving, direct, "
            "slices, ring, pat, rotation, packed, pairwise, bruck, binomial",
            settings.algorithm);
    if (!config->kernels)
        return mc_fail(MC_NOT_SUPPORTED, "MESHCOMMS_ISA asks for %s, which this processor lacks",
                       settings.isa == RT_ISA_AVX512 ? "avx512" : "avx2");
    return MC_OK;
}

mc_status mc_config_apply(mc_config *config, const mc_comm_options *options, const char *function) {
    mc_comm_options given;
    if (rt_copy_options(options, &given, sizeof given, "mc_comm_options") != RT_OK)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: %s", function, rt_last_error());
    if (!(given.timeout >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "%s: the timeout is %g, not 0 or more seconds",
                       function, given.timeout);
    size_t length = given.name ? strnlen(given.name, MC_MAX_NAME + 1) : 0;
    if (length > MC_MAX_NAME)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: the name is longer than %d bytes", function,
                       MC_MAX_NAME);
    if (length)
        memcpy(config->name, given.name, length + 1);
    if (given.timeout > 0)
        config->timeout = given.timeout;
    config->quorum = given.quorum;
    return MC_OK;
}
