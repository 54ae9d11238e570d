#include "nics.h"

#include "base/descriptor.h"
#include "net/net.h"

#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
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

static bool is_own_address(const struct ifaddrs *own, const uint8_t gid[16]) {
    for (; own; own = own->ifa_next) {
        uint8_t address[16] = {[10] = 0xff, [11] = 0xff};
        const void *any = own->ifa_addr;
        if (any && own->ifa_addr->sa_family == AF_INET)
            memcpy(address + 12, &((const struct sockaddr_in *)any)->sin_addr, 4);
        else if (any && own->ifa_addr->sa_family == AF_INET6)
            memcpy(address, &((const struct sockaddr_in6 *)any)->sin6_addr, 16);
        if (memcmp(address, gid, sizeof address) == 0)
            return true;
    }
    return false;
}

/* The table also has the addresses of other network namespaces, such as a pod's host. */
static rt_status find_gid(const verbs_nic *nic, int wanted, int table_length, verbs_gid *found) {
    size_t capacity = (size_t)table_length * nic->limits.phys_port_cnt + 1, count = 0;
    struct ibv_gid_entry *entries = malloc(capacity * sizeof *entries);
    ssize_t filled =
        entries ? rt_ibv.query_gid_table(nic->context, entries, capacity, 0, sizeof *entries) : 0;
    verbs_gid *gids = filled > 0 ? calloc((size_t)filled, sizeof *gids) : NULL;
    struct ifaddrs *own = NULL;
    bool knows_own = wanted < 0 && getifaddrs(&own) == 0;
    for (ssize_t i = 0; gids && i < filled; i++) {
        const struct ibv_gid_entry *entry = &entries[i];
        /* A queue pair names its GID in one byte. */
        if (entry->port_num != nic->port_number || entry->gid_index > UINT8_MAX ||
            (wanted >= 0 && entry->gid_index != (uint32_t)wanted))
            continue;
        memcpy(gids[count].raw, entry->gid.raw, sizeof entry->gid.raw);
        gids[count].index = entry->gid_index;
        gids[count].is_foreign = knows_own && !is_own_address(own, entry->gid.raw);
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
    if (knows_own)
        freeifaddrs(own);
    free(gids);
    free(entries);
    return status;
}

static int least(int one, int other) {
    return one < other ? one : other;
}

/* The highest bit of a partition key only tells full members from limited ones. */
static rt_status find_pkey(const verbs_nic *nic, int wanted, int table_length, uint16_t *index) {
    for (*index = 0; wanted >= 0 && *index < table_length; ++*index) {
        __be16 key;
        if (rt_ibv.query_pkey(nic->context, nic->port_number, *index, &key) == 0 && key != 0 &&
            ((be16toh(key) ^ wanted) & 0x7fff) == 0)
            return RT_OK;
    }
    if (wanted < 0)
        return RT_OK;
    return rt_fail(RT_NOT_SUPPORTED, "%s:%u is not in partition %#x (see MESHCOMMS_VERBS_PKEY)",
                   nic->name, nic->port_number, (unsigned)wanted);
}

static uint32_t speed_of(const verbs_nic *nic) {
    char path[PATH_MAX];
    long speed;
    snprintf(path, sizeof path, "%s/ports/%u/rate", nic->context->device->ibdev_path,
             nic->port_number);
    return read_numbers(path, &speed, 1) == 1 && speed > 0 && speed <= UINT16_MAX ? speed : 1;
}

rt_status rt_verbs_nic_address(const verbs_nic *nic, const rt_settings *settings,
                               verbs_address *address) {
    struct ibv_port_attr state = {0}; /* the exported function fills only its older fields */
    if (rt_ibv.query_port(nic->context, nic->port_number, (void *)&state) != 0 ||
        state.state != IBV_PORT_ACTIVE)
        return rt_fail(RT_NOT_SUPPORTED, "%s:%u is not active (check its link with ibv_devinfo)",
                       nic->name, nic->port_number);
    int reads = least(nic->limits.max_qp_rd_atom, nic->limits.max_qp_init_rd_atom);
    if (reads < 1 || state.max_msg_sz < VERBS_MAX_FRAME_BYTES)
        return rt_fail(RT_NOT_SUPPORTED, "%s lacks RDMA reads", nic->name);
    verbs_gid gid = {0};
    uint16_t pkey_index = 0;
    rt_status status = find_gid(nic, settings->verbs_gid_index, state.gid_tbl_len, &gid);
    if (status == RT_OK)
        status = find_pkey(nic, settings->verbs_pkey, state.pkey_tbl_len, &pkey_index);
    if (status != RT_OK)
        return status;
    /* The kernel gives InfiniBand and RoCE v1 entries one type, so the link layer decides. */
    bool is_ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
    *address = (verbs_address){{.fabric = !is_ethernet                  ? VERBS_INFINIBAND
                                          : gid.fabric == VERBS_ROCE_V2 ? VERBS_ROCE_V2
                                                                        : VERBS_ROCE_V1,
                                .lid = state.lid,
                                .needs_route = (state.flags & IBV_QPF_GRH_REQUIRED) != 0,
                                .mtu = state.active_mtu,
                                .reads = (uint32_t)least(reads, MAX_READS),
                                .max_message = state.max_msg_sz,
                                .speed = speed_of(nic)},
                               (uint8_t)gid.index,
                               pkey_index};
    memcpy(address->port.gid, gid.raw, sizeof gid.raw);
    return RT_OK;
}

void rt_verbs_read_events(unsigned nic) {
    verbs_nic *own = &table[nic];
    for (struct ibv_async_event event; rt_ibv.get_async_event(own->context, &event) == 0;) {
        rt_log_level level = RT_LOG_DEBUG;
        switch (event.event_type) {
        case IBV_EVENT_QP_LAST_WQE_REACHED:
            *(atomic_bool *)event.element.qp->qp_context = true;
            break;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_GID_CHANGE:
            own->changes += event.element.port_num == own->port_number;
            break;
        case IBV_EVENT_DEVICE_FATAL:
        case IBV_EVENT_CQ_ERR:
        case IBV_EVENT_SRQ_ERR:
            own->changes++;
            level = RT_LOG_WARN;
            break;
        default:
            break;
        }
        rt_log(level, "%s reports \"%s\"", own->name, rt_ibv.event_type_str(event.event_type));
        rt_ibv.ack_async_event(&event);
    }
}

static void resolve(const char *path, char resolved[VERBS_PATH_BYTES]) {
    char *real = realpath(path, NULL);
    snprintf(resolved, VERBS_PATH_BYTES, "%s", real ? real : "");
    free(real);
}

static void find_pci_path(const struct ibv_device *device, char resolved[VERBS_PATH_BYTES]) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/device", device->ibdev_path);
    resolve(path, resolved);
}

/* A program that has device memory has loaded the driver already. */
static bool find_cuda_device(const void *memory, char bus_id[], int capacity) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!cuda)
        return false;
    int (*get_attribute)(void *, int, unsigned long long), (*get_device)(int *, int);
    int (*get_bus_id)(char *, int, int);
    *(void **)&get_attribute = dlsym(cuda, "cuPointerGetAttribute");
    *(void **)&get_device = dlsym(cuda, "cuDeviceGet");
    *(void **)&get_bus_id = dlsym(cuda, "cuDeviceGetPCIBusId");
    const int device_ordinal = 9; /* CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL */
    int ordinal, device;
    bool is_found = get_attribute && get_device && get_bus_id &&
                    get_attribute(&ordinal, device_ordinal, (uintptr_t)memory) == 0 &&
                    get_device(&device, ordinal) == 0 && get_bus_id(bus_id, capacity, device) == 0;
    dlclose(cuda);
    return is_found;
}

bool rt_verbs_device_distances(const void *memory, verbs_nic_set nics,
                               uint8_t distance[VERBS_MAX_NICS]) {
    char bus_id[32], path[PATH_MAX], device[VERBS_PATH_BYTES];
    if (!find_cuda_device(memory, bus_id, sizeof bus_id))
        return false;
    for (char *digit = bus_id; *digit; digit++)
        *digit = (char)(*digit >= 'A' && *digit <= 'F' ? *digit - 'A' + 'a' : *digit);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", bus_id);
    resolve(path, device);
    long node = -1;
    snprintf(path, sizeof path, "%s/numa_node", device);
    if (read_numbers(path, &node, 1) != 1)
        return false;
    VERBS_EACH_NIC(nic, nics) {
        distance[nic] = (uint8_t)least((int)rt_verbs_pci_distance(device, table[nic].pci_path) +
                                           rt_verbs_distance(&table[nic], (int)node),
                                       UINT8_MAX);
    }
    return true;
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
    fcntl(nic->context->async_fd, F_SETFL, fcntl(nic->context->async_fd, F_GETFL) | O_NONBLOCK);
    measure_distances(nic, device);
    find_pci_path(device, nic->pci_path);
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
    verbs_ports *found;
    rt_log_level level; /* for a port that the settings admit, but that cannot be used */
    uint32_t next_position;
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
    if (status != RT_OK)
        return status;
    uint32_t position = state->next_position++;
    verbs_address address;
    if ((status = hold_nic(device, port_number, &nic)) == RT_OK &&
        (status = rt_verbs_nic_address(&table[nic], state->settings, &address)) != RT_OK)
        release_nic(nic);
    if (status != RT_OK) {
        rt_log(state->level, "a NIC goes unused: %s", rt_last_error());
        return status;
    }
    state->found->nics |= 1U << nic;
    state->found->at[nic] = address.port;
    state->found->at[nic].position = position;
    return RT_OK;
}

/* Hosts that are built alike have their NICs in the same slots, whatever they name them. */
static int compare_devices(const void *one, const void *other) {
    const struct ibv_device *devices[] = {*(struct ibv_device *const *)one,
                                          *(struct ibv_device *const *)other};
    char paths[2][VERBS_PATH_BYTES];
    find_pci_path(devices[0], paths[0]);
    find_pci_path(devices[1], paths[1]);
    int order = strcmp(paths[0], paths[1]);
    return order != 0 ? order : strverscmp(devices[0]->name, devices[1]->name);
}

rt_status rt_verbs_nics_open(const rt_settings *settings, rt_log_level level, verbs_ports *ports) {
    ports->nics = 0;
    rt_status status = rt_verbs_load();
    if (status != RT_OK)
        return status;
    search state = {.settings = settings, .found = ports, .level = level};
    pthread_mutex_lock(&lock);
    int count = 0;
    struct ibv_device **devices = rt_ibv.get_device_list(&count);
    if (devices) {
        qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_devices);
        for (int i = 0; i < count; i++)
            for (uint8_t port = 1; port == 1 || has_port(devices[i], port); port++)
                if (try_port(&state, devices[i], port) != RT_OK)
                    record_failure(&state);
        rt_ibv.free_device_list(devices);
    }
    pthread_mutex_unlock(&lock);
    if (ports->nics)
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
