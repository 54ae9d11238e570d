/* How a new communicator is to behave: the settings, and then the caller's options. */
#ifndef MC_LEAVES_CONFIG_CONFIG_H
#define MC_LEAVES_CONFIG_CONFIG_H

#include "leaves/kernels/kernels.h"
#include "leaves/util/error.h"

typedef struct mc_config {
    char name[MC_MAX_NAME + 1];
    double timeout;
    size_t quorum;
    const mc_kernels *kernels;
    rt_switch single_copy, deltas;
    int forced_provider;
    int algorithm; /* as in mc_topology */
    int replicas;  /* of the directory; 0: by the size */
    char secret[RT_SETTING_TEXT];
} mc_config;

mc_status mc_config_load(mc_config *config);

/* Overrides what the options give. */
mc_status mc_config_apply(mc_config *config, const mc_comm_options *options, const char *function);

#endif
