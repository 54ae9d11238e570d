#include "nics.h"

#include "base/descriptor.h"
#include "net/net.h"
#include "wire.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* NICs allow more, but each costs resources at both ends, and 16 fill a link. */
#define MAX_READS 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static verbs_nic table[VERBS_MAX_NICS];
static unsigned holders[VERBS_MAX_NICS];

/* The NICs' objects are the parent's: destroying them here would destroy them there. */
static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    memset(holders, 0, sizeof holders);
}

RT_ON_FORK(reset_in_child)

const verbs_nic *rt_verbs_nic(unsigned nic) {
    return &table[nic];
}

int rt_verbs_this_node(void) {
    unsigned cpu, node;
    return getcpu(&cpu, &node) == 0 ? (int)node : -1;
}

const char *rt_verbs_format_size(uint64_t bytes, char text[VERBS_SIZE_TEXT]) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; unit < 3 && bytes > 0 && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    snprintf(text, VERBS_SIZE_TEXT, "%" PRIu64 " %s", bytes, units[unit]);
    return text;
}

rt_status rt_verbs_fail_pinning(int error, const verbs_nic *nic, const char *action) {
    struct rlimit limit;
    char size[VERBS_SIZE_TEXT];
    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return rt_fail(RT_OUT_OF_MEMORY,
                       "cannot %s with %s: the locked-memory limit is %s (raise it with "
                       "`ulimit -l`)",
                       action, nic->name, rt_verbs_format_size(limit.rlim_cur, size));
    return rt_fail_errno(error, "cannot %s with %s", action, nic->name);
}

static rt_status find_gid(const verbs_nic *nic, int wanted, int table_length, verbs_gid *found) {
    size_t capacity = (size_t)table_length * nic->limits.phys_port_cnt + 1, count = 0;
    struct ibv_gid_entry *entries = malloc(capacity * sizeof *entries);
    ssize_t filled =
        entries ? rt_ibv.query_gid_table(nic->context, entries, capacity, 0, sizeof *entries) : 0;
    verbs_gid *gids = filled > 0 ? calloc((size_t)filled, sizeof *gids) : NULL;
    for (ssize_t i = 0; gids && i < filled; i++) {
        const struct ibv_gid_entry *entry = &entries[i];
        /* A queue pair names its GID in one byte. */
        if (entry->port_num != nic->port_number || entry->gid_index > UINT8_MAX ||
            (wanted >= 0 && entry->gid_index != (uint32_t)wanted))
            continue;
        memcpy(gids[count].raw, entry->gid.raw, sizeof entry->gid.raw);
        gids[count].index = entry->gid_index;
        gids[count++].fabric = entry->gid_type == IBV_GID_TYPE_ROCE_V2   ? VERBS_ROCE_V2
                               : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? VERBS_ROCE_V1
                                                                         : VERBS_INFINIBAND;
    }
    const verbs_gid *best = rt_verbs_choose_gid(gids, count);
    rt_status status = RT_OK;
    if (best)
        *found = *best;
    else if (wanted >= 0)
        status = rt_fail(RT_NOT_SUPPORTED, "%s:%u has no GID %d (see MESHCOMMS_VERBS_GID_INDEX)",
                         nic->name, nic->port_number, wanted);
    else
        status = rt_fail(RT_NOT_SUPPORTED, "%s:%u has no GID (give its interface an IP address)",
                         nic->name, nic->port_number);
    free(gids);
    free(entries);
    return status;
}

static int least(int one, int other) {
    return one < other ? one : other;
}

rt_status rt_verbs_nic_address(const verbs_nic *nic, const rt_settings *settings, verbs_port *port,
                               uint8_t *gid_index) {
    struct ibv_port_attr state = {0}; /* the exported function fills only its older fields */
    if (rt_ibv.query_port(nic->context, nic->port_number, (void *)&state) != 0 ||
        state.state != IBV_PORT_ACTIVE)
        return rt_fail(RT_NOT_SUPPORTED, "%s:%u is not active (check its link with ibv_devinfo)",
                       nic->name, nic->port_number);
    int reads = least(nic->limits.max_qp_rd_atom, nic->limits.max_qp_init_rd_atom);
    if (reads < 1 || nic->limits.max_srq < 1 || state.max_msg_sz < VERBS_FRAME_BYTES)
        return rt_fail(RT_NOT_SUPPORTED, "%s lacks RDMA reads or shared receive queues", nic->name);
    verbs_gid gid = {0};
    rt_status status = find_gid(nic, settings->verbs_gid_index, state.gid_tbl_len, &gid);
    if (status != RT_OK)
        return status;
    /* The kernel gives InfiniBand and RoCE v1 entries one type, so the link layer decides. */
    bool is_ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
    *port = (verbs_port){.fabric = !is_ethernet                  ? VERBS_INFINIBAND
                                   : gid.fabric == VERBS_ROCE_V2 ? VERBS_ROCE_V2
                                                                 : VERBS_ROCE_V1,
                         .lid = state.lid,
                         .needs_route = (state.flags & IBV_QPF_GRH_REQUIRED) != 0,
                         .mtu = state.active_mtu,
                         .reads = (uint32_t)least(reads, MAX_READS),
                         .max_message = state.max_msg_sz};
    memcpy(port->gid, gid.raw, sizeof port->gid);
    *gid_index = (uint8_t)gid.index;
    return RT_OK;
}

/* Reads a file's leading numbers, and returns how many there were. */
static size_t read_numbers(const char *path, long *numbers, size_t most) {
    char text[8 * VERBS_MAX_NODES] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *next = fgets(text, sizeof text, file), *end;
    fclose(file);
    size_t count = 0;
    for (; next && count < most; count++, next = end) {
        numbers[count] = strtol(next, &end, 10);
        if (end == next)
            break;
    }
    return count;
}

static void measure_distances(verbs_nic *nic, const struct ibv_device *device) {
    char path[PATH_MAX];
    long node, distances[VERBS_MAX_NODES];
    snprintf(path, sizeof path, "%s/device/numa_node", device->ibdev_path);
    if (read_numbers(path, &node, 1) != 1 || node < 0)
        return;
    snprintf(path, sizeof path, "/sys/devices/system/node/node%ld/distance", node);
    size_t count = read_numbers(path, distances, VERBS_MAX_NODES);
    for (size_t i = 0; i < count; i++)
        nic->distance[i] = (uint8_t)distances[i];
}

static void close_nic(verbs_nic *nic) {
    if (nic->domain)
        rt_ibv.dealloc_pd(nic->domain);
    rt_descriptor_disown(nic->context->cmd_fd);
    rt_descriptor_disown(nic->context->async_fd);
    rt_ibv.close_device(nic->context);
}

static rt_status open_nic(verbs_nic *nic, struct ibv_device *device, uint8_t port_number) {
    *nic = (verbs_nic){.port_number = port_number, .context = rt_ibv.open_device(device)};
    snprintf(nic->name, sizeof nic->name, "%s", device->name);
    if (!nic->context)
        return rt_fail_errno(errno, "cannot open %s (is /dev/infiniband accessible?)", nic->name);
    /* A child that kept these would keep its dead parent's queue pairs answering. */
    rt_descriptor_adopt(nic->context->cmd_fd);
    rt_descriptor_adopt(nic->context->async_fd);
    int error = rt_ibv.query_device(nic->context, &nic->limits);
    if (error == 0 && !(nic->domain = rt_ibv.alloc_pd(nic->context)))
        error = errno;
    if (!nic->domain) {
        close_nic(nic);
        return rt_fail_errno(error, "cannot use %s", nic->name);
    }
    measure_distances(nic, device);
    return RT_OK;
}

static rt_status hold_nic(struct ibv_device *device, uint8_t port_number, unsigned *held) {
    unsigned vacant = VERBS_MAX_NICS;
    for (unsigned i = VERBS_MAX_NICS; i-- > 0;) {
        if (holders[i] == 0) {
            vacant = i;
        } else if (table[i].port_number == port_number && !strcmp(table[i].name, device->name)) {
            holders[i]++;
            *held = i;
            return RT_OK;
        }
    }
    if (vacant == VERBS_MAX_NICS)
        return rt_fail(RT_NOT_SUPPORTED, "a process can use %d NICs", VERBS_MAX_NICS);
    rt_status status = open_nic(&table[vacant], device, port_number);
    holders[vacant] = status == RT_OK;
    *held = vacant;
    return status;
}

static void release_nic(unsigned nic) {
    if (--holders[nic] == 0)
        close_nic(&table[nic]);
}

typedef struct search {
    const rt_settings *settings;
    verbs_nic_set found;
    char failures[RT_ERROR_BYTES / 2];
} search;

static void record_failure(search *state) {
    size_t used = strlen(state->failures);
    snprintf(state->failures + used, sizeof state->failures - used, "%s%s", used ? "; " : "",
             rt_last_error());
}

static rt_status check_filter(const char *filter, const char *device, unsigned port_number) {
    char name[IBV_SYSFS_NAME_MAX + sizeof ":255"];
    snprintf(name, sizeof name, "%s:%u", device, (uint8_t)port_number);
    bool by_device = rt_net_filter_admits(filter, device);
    bool by_port = rt_net_filter_admits(filter, name);
    if (filter[0] == '^' ? by_device && by_port : by_device || by_port)
        return RT_OK;
    return rt_fail(RT_NOT_SUPPORTED, "MESHCOMMS_VERBS_DEVICES leaves out %s", name);
}

static bool has_port(const struct ibv_device *device, unsigned port_number) {
    char path[PATH_MAX];
    long state;
    snprintf(path, sizeof path, "%s/ports/%u/state", device->ibdev_path, port_number);
    return read_numbers(path, &state, 1) == 1;
}

static rt_status try_port(search *state, struct ibv_device *device, uint8_t port_number) {
    if (device->transport_type != IBV_TRANSPORT_IB)
        return rt_fail(RT_NOT_SUPPORTED, "%s is neither InfiniBand nor RoCE", device->name);
    unsigned nic = 0;
    rt_status status = check_filter(state->settings->verbs_devices, device->name, port_number);
    if (status == RT_OK)
        status = hold_nic(device, port_number, &nic);
    if (status != RT_OK)
        return status;
    verbs_port port;
    uint8_t gid_index;
    status = rt_verbs_nic_address(&table[nic], state->settings, &port, &gid_index);
    if (status == RT_OK)
        state->found |= 1U << nic;
    else
        release_nic(nic);
    return status;
}

static int compare_names(const void *one, const void *other) {
    return strverscmp((*(struct ibv_device *const *)one)->name,
                      (*(struct ibv_device *const *)other)->name);
}

rt_status rt_verbs_nics_open(const rt_settings *settings, verbs_nic_set *nics) {
    *nics = 0;
    rt_status status = rt_verbs_load();
    if (status != RT_OK)
        return status;
    search state = {.settings = settings};
    pthread_mutex_lock(&lock);
    int count = 0;
    struct ibv_device **devices = rt_ibv.get_device_list(&count);
    if (devices) {
        /* So that identical hosts number their NICs alike. */
        qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_names);
        for (int i = 0; i < count; i++)
            for (uint8_t port = 1; port == 1 || has_port(devices[i], port); port++)
                if (try_port(&state, devices[i], port) != RT_OK)
                    record_failure(&state);
        rt_ibv.free_device_list(devices);
    }
    pthread_mutex_unlock(&lock);
    *nics = state.found;
    if (state.found)
        return RT_OK;
    return rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: %s",
                   state.failures[0] ? state.failures
                                     : "libibverbs finds no RDMA NIC (is its driver, from "
                                       "ibverbs-providers, installed, and /dev/infiniband there?)");
}

void rt_verbs_nics_hold(verbs_nic_set nics) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_NIC(nic, nics) {
        holders[nic]++;
    }
    pthread_mutex_unlock(&lock);
}

void rt_verbs_nics_release(verbs_nic_set nics) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_NIC(nic, nics) {
        release_nic(nic);
    }
    pthread_mutex_unlock(&lock);
}
