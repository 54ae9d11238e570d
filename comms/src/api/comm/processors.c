#include "api/comm/processors.h"

#include "leaves/topology/cpu_list.h"

#include <fcntl.h>
#include <unistd.h>

static cpu_set_t processors_of(const mc_shm *shm) {
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int rank = 0; rank < shm->size; rank++)
        CPU_OR(&all, &all, &shm->header->ctrls[rank].cpus);
    return all;
}

bool mc_is_oversubscribed(const mc_shm *shm) {
    const mc_control_block *ctrls = shm->header->ctrls;
    cpu_set_t all = processors_of(shm);
    bool oversubscribed = CPU_COUNT(&all) < shm->size;
    for (int rank = 0; rank < shm->size && !oversubscribed; rank++) {
        int sharing = 0;
        for (int other = 0; other < shm->size; other++)
            sharing += CPU_EQUAL(&ctrls[rank].cpus, &ctrls[other].cpus);
        oversubscribed = sharing > CPU_COUNT(&ctrls[rank].cpus);
    }
    return oversubscribed;
}

bool mc_shares_cache(const mc_shm *shm) {
    cpu_set_t all = processors_of(shm);
    size_t first = 0;
    while (first < CPU_SETSIZE && !CPU_ISSET(first, &all))
        first++;
    mc_strbuf path =
        mc_format("/sys/devices/system/cpu/cpu%zu/cache/index3/shared_cpu_list", first);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    char list[1024] = {0};
    bool shares = read(fd, list, sizeof list - 1) > 0 && mc_cpu_list_holds(list, &all);
    close(fd);
    return shares;
}
