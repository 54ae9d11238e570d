#include "api/comm/processors.h"

#include "leaves/topology/cpu_list.h"

#include <fcntl.h>
#include <unistd.h>

static cpu_set_t processors_of(const mc_host *host) {
    cpu_set_t all;
    CPU_ZERO(&all);
    for (int rank = 0; rank < host->size; rank++)
        CPU_OR(&all, &all, &host->board->seats[rank].cpus);
    return all;
}

bool mc_is_crowded(const mc_host *host) {
    const mc_seat *seats = host->board->seats;
    cpu_set_t all = processors_of(host);
    bool crowded = CPU_COUNT(&all) < host->size;
    for (int rank = 0; rank < host->size && !crowded; rank++) {
        int sharing = 0;
        for (int other = 0; other < host->size; other++)
            sharing += CPU_EQUAL(&seats[rank].cpus, &seats[other].cpus);
        crowded = sharing > CPU_COUNT(&seats[rank].cpus);
    }
    return crowded;
}

bool mc_shares_cache(const mc_host *host) {
    cpu_set_t all = processors_of(host);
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
