#include "cards.h"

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

/* Cards allow more, but each costs resources at both ends, and 16 fill a link. */
#define MAX_READS 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static verbs_card table[VERBS_MAX_CARDS];
static unsigned holders[VERBS_MAX_CARDS];

/* The cards' objects are the parent's: destroying them here would destroy them there. */
static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    memset(holders, 0, sizeof holders);
}

RT_ON_FORK(reset_in_child)

const verbs_card *rt_verbs_card(unsigned card) {
    return &table[card];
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

rt_status rt_verbs_fail_pinning(int error, const verbs_card *card, const char *action) {
    struct rlimit limit;
    char size[VERBS_SIZE_TEXT];
    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return rt_fail(RT_OUT_OF_MEMORY,
                       "cannot %s with %s: the locked-memory limit is %s (raise it with "
                       "`ulimit -l`)",
                       action, card->name, rt_verbs_format_size(limit.rlim_cur, size));
    return rt_fail_errno(error, "cannot %s with %s", action, card->name);
}

static rt_status find_gid(const verbs_card *card, int wanted, int table_length, verbs_gid *found) {
    size_t capacity = (size_t)table_length * card->limits.phys_port_cnt + 1, count = 0;
    struct ibv_gid_entry *entries = malloc(capacity * sizeof *entries);
    ssize_t filled =
        entries ? rt_ibv.query_gid_table(card->context, entries, capacity, 0, sizeof *entries) : 0;
    verbs_gid *gids = filled > 0 ? calloc((size_t)filled, sizeof *gids) : NULL;
    for (ssize_t i = 0; gids && i < filled; i++) {
        const struct ibv_gid_entry *entry = &entries[i];
        /* A queue pair names its GID in one byte. */
        if (entry->port_num != card->port_number || entry->gid_index > UINT8_MAX ||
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
                         card->name, card->port_number, wanted);
    else
        status = rt_fail(RT_NOT_SUPPORTED, "%s:%u has no GID (give its interface an IP address)",
                         card->name, card->port_number);
    free(gids);
    free(entries);
    return status;
}

static int least(int one, int other) {
    return one < other ? one : other;
}

rt_status rt_verbs_card_address(const verbs_card *card, const rt_settings *settings,
                                verbs_port *port, uint8_t *gid_index) {
    struct ibv_port_attr state = {0}; /* the exported function fills only its older fields */
    if (rt_ibv.query_port(card->context, card->port_number, (void *)&state) != 0 ||
        state.state != IBV_PORT_ACTIVE)
        return rt_fail(RT_NOT_SUPPORTED, "%s:%u is not active (check its link with ibv_devinfo)",
                       card->name, card->port_number);
    int reads = least(card->limits.max_qp_rd_atom, card->limits.max_qp_init_rd_atom);
    if (reads < 1 || card->limits.max_srq < 1 || state.max_msg_sz < VERBS_FRAME_BYTES)
        return rt_fail(RT_NOT_SUPPORTED, "%s lacks RDMA reads or shared receive queues",
                       card->name);
    verbs_gid gid = {0};
    rt_status status = find_gid(card, settings->verbs_gid_index, state.gid_tbl_len, &gid);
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

static void measure_distances(verbs_card *card, const struct ibv_device *device) {
    char path[PATH_MAX];
    long node, distances[VERBS_MAX_NODES];
    snprintf(path, sizeof path, "%s/device/numa_node", device->ibdev_path);
    if (read_numbers(path, &node, 1) != 1 || node < 0)
        return;
    snprintf(path, sizeof path, "/sys/devices/system/node/node%ld/distance", node);
    size_t count = read_numbers(path, distances, VERBS_MAX_NODES);
    for (size_t i = 0; i < count; i++)
        card->distance[i] = (uint8_t)distances[i];
}

static void close_card(verbs_card *card) {
    if (card->domain)
        rt_ibv.dealloc_pd(card->domain);
    rt_descriptor_disown(card->context->cmd_fd);
    rt_descriptor_disown(card->context->async_fd);
    rt_ibv.close_device(card->context);
}

static rt_status open_card(verbs_card *card, struct ibv_device *device, uint8_t port_number) {
    *card = (verbs_card){.port_number = port_number, .context = rt_ibv.open_device(device)};
    snprintf(card->name, sizeof card->name, "%s", device->name);
    if (!card->context)
        return rt_fail_errno(errno, "cannot open %s (is /dev/infiniband accessible?)", card->name);
    /* A child that kept these would keep its dead parent's queue pairs answering. */
    rt_descriptor_adopt(card->context->cmd_fd);
    rt_descriptor_adopt(card->context->async_fd);
    int error = rt_ibv.query_device(card->context, &card->limits);
    if (error == 0 && !(card->domain = rt_ibv.alloc_pd(card->context)))
        error = errno;
    if (!card->domain) {
        close_card(card);
        return rt_fail_errno(error, "cannot use %s", card->name);
    }
    measure_distances(card, device);
    return RT_OK;
}

static rt_status hold_card(struct ibv_device *device, uint8_t port_number, unsigned *held) {
    unsigned vacant = VERBS_MAX_CARDS;
    for (unsigned i = VERBS_MAX_CARDS; i-- > 0;) {
        if (holders[i] == 0) {
            vacant = i;
        } else if (table[i].port_number == port_number && !strcmp(table[i].name, device->name)) {
            holders[i]++;
            *held = i;
            return RT_OK;
        }
    }
    if (vacant == VERBS_MAX_CARDS)
        return rt_fail(RT_NOT_SUPPORTED, "a process can use %d cards", VERBS_MAX_CARDS);
    rt_status status = open_card(&table[vacant], device, port_number);
    holders[vacant] = status == RT_OK;
    *held = vacant;
    return status;
}

static void release_card(unsigned card) {
    if (--holders[card] == 0)
        close_card(&table[card]);
}

typedef struct search {
    const rt_settings *settings;
    verbs_cards found;
    char obstacles[RT_ERROR_BYTES / 2];
} search;

static void note_obstacle(search *hunt) {
    size_t used = strlen(hunt->obstacles);
    snprintf(hunt->obstacles + used, sizeof hunt->obstacles - used, "%s%s", used ? "; " : "",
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

static rt_status try_port(search *hunt, struct ibv_device *device, uint8_t port_number) {
    if (device->transport_type != IBV_TRANSPORT_IB)
        return rt_fail(RT_NOT_SUPPORTED, "%s is neither InfiniBand nor RoCE", device->name);
    unsigned card = 0;
    rt_status status = check_filter(hunt->settings->verbs_devices, device->name, port_number);
    if (status == RT_OK)
        status = hold_card(device, port_number, &card);
    if (status != RT_OK)
        return status;
    verbs_port port;
    uint8_t gid_index;
    status = rt_verbs_card_address(&table[card], hunt->settings, &port, &gid_index);
    if (status == RT_OK)
        hunt->found |= 1U << card;
    else
        release_card(card);
    return status;
}

static int compare_names(const void *one, const void *other) {
    return strverscmp((*(struct ibv_device *const *)one)->name,
                      (*(struct ibv_device *const *)other)->name);
}

rt_status rt_verbs_cards_open(const rt_settings *settings, verbs_cards *cards) {
    *cards = 0;
    rt_status status = rt_verbs_load();
    if (status != RT_OK)
        return status;
    search hunt = {.settings = settings};
    pthread_mutex_lock(&lock);
    int count = 0;
    struct ibv_device **devices = rt_ibv.get_device_list(&count);
    if (devices) {
        /* So that like hosts number their cards alike. */
        qsort(devices, (size_t)count, sizeof(struct ibv_device *), compare_names);
        for (int i = 0; i < count; i++)
            for (uint8_t port = 1; port == 1 || has_port(devices[i], port); port++)
                if (try_port(&hunt, devices[i], port) != RT_OK)
                    note_obstacle(&hunt);
        rt_ibv.free_device_list(devices);
    }
    pthread_mutex_unlock(&lock);
    *cards = hunt.found;
    if (hunt.found)
        return RT_OK;
    return rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: %s",
                   hunt.obstacles[0] ? hunt.obstacles
                                     : "libibverbs finds no RDMA card (is its driver, from "
                                       "ibverbs-providers, installed, and /dev/infiniband there?)");
}

void rt_verbs_cards_hold(verbs_cards cards) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_CARD(card, cards) {
        holders[card]++;
    }
    pthread_mutex_unlock(&lock);
}

void rt_verbs_cards_release(verbs_cards cards) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_CARD(card, cards) {
        release_card(card);
    }
    pthread_mutex_unlock(&lock);
}
