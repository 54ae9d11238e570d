/* Who and where each rank is, for the header's lines and the JSON. */
#ifndef PERF_MEMBER_H
#define PERF_MEMBER_H

#include <meshcomms/comms.h>

typedef struct perf_member {
    int group, pid;
    int device; /* the GPU's number, or without one the rank's among those of its host */
    char host[68], bus_id[16], model[96];
} perf_member;

/* Describes a rank that runs on the processor. */
perf_member perf_member_on_host(const mc_comm *world, int group);

#endif
