/* This process's rank in its job, and where the job's store is, from the launcher's variables. */
#ifndef MC_LEAVES_STORE_LAUNCHER_H
#define MC_LEAVES_STORE_LAUNCHER_H

#include "leaves/util/error.h"

#include <rt/settings.h>

#define MC_HOST_NAME_BYTES 256
#define MC_MAX_STORE_PORTS 4

typedef struct mc_launch {
    int process, processes;
    uint64_t job;     /* the same in the job's processes, and different from other jobs' */
    uint64_t client;  /* this process's id at the store, which no other can guess */
    mc_strbuf socket; /* the store's local socket, on process 0's host */
    char secret[RT_SETTING_TEXT];
    const char *secret_variable; /* if the secret is the launcher's */

    /* A job on one host has no `host`. It has ports only if it `assumes_one_host`, from a loopback
     * MASTER_ADDR that other ranks may not share. Process 0 takes the first port that is free. */
    bool assumes_one_host;
    int port_count;
    uint16_t ports[MC_MAX_STORE_PORTS];
    char host[MC_HOST_NAME_BYTES];
    const char *host_variable, *port_variable; /* for errors */
} mc_launch;

mc_status mc_launch_from_env(const rt_settings *settings, mc_launch *launch);

/* "port 29500", or "ports 21000-21003". */
mc_strbuf mc_launch_ports(const mc_launch *launch);

/* The first name in a list such as "node[07-09,12],login". False if it is malformed. */
bool mc_slurm_first_host(const char *list, char host[MC_HOST_NAME_BYTES]);

/* A name for the job of MPICH's mpiexec, which exports none. Empty if none can be found. */
mc_strbuf mc_hydra_job(bool is_one_host);

#endif
