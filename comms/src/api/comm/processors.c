#include "api/comm/processors.h"

static cpu_set_t processors_of(const mc_shm *shm) {
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int rank = 0; rank < shm->size; rank++)
        CPU_OR(&all, &all, &shm->header->ctrls[rank].cpus);
    return all;
}

static int ranks_under(const mc_shm *shm, uint64_t cgroup) {
    int ranks = 0;
    for (int rank = 0; rank < shm->size; rank++) {
        const mc_cpu_quotas *quotas = &shm->header->ctrls[rank].quotas;
        for (uint32_t i = 0; i < quotas->count; i++)
            ranks += quotas->at[i].cgroup == cgroup;
    }
    return ranks;
}

bool mc_is_over_quota(const mc_shm *shm, int member) {
    const mc_cpu_quotas *quotas = &shm->header->ctrls[member].quotas;
    for (uint32_t i = 0; i < quotas->count; i++)
        if (quotas->at[i].cores < shm->size &&
            quotas->at[i].cores < ranks_under(shm, quotas->at[i].cgroup))
            return true;
    return false;
}

bool mc_is_oversubscribed(const mc_shm *shm) {
    const mc_control_block *ctrls = shm->header->ctrls;
    cpu_set_t all = processors_of(shm);
    bool oversubscribed = CPU_COUNT(&all) < shm->size;
    for (int rank = 0; rank < shm->size && !oversubscribed; rank++) {
        int sharing = 0;
        for (int other = 0; other < shm->size; other++)
            sharing += CPU_EQUAL(&ctrls[rank].cpus, &ctrls[other].cpus);
        oversubscribed = sharing > CPU_COUNT(&ctrls[rank].cpus) || mc_is_over_quota(shm, rank);
    }
    return oversubscribed;
}
