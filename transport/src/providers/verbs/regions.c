#include "regions.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list all = {&all, &all};
static unsigned transports[VERBS_MAX_NICS]; /* that use each NIC */

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&all);
    for (unsigned nic = 0; nic < VERBS_MAX_NICS; nic++)
        transports[nic] = 0;
}

RT_ON_FORK(reset_in_child)

/* A NIC's keys are short, and are soon reused; so a peer that remembers one could reach the next
 * buffer registered at the same address. We therefore give the NICs each registration at a random
 * address of its own. The low bits stay, or the NIC could not map huge pages whole. */
static rt_status choose_shift(verbs_regions *regions) {
    const rt_memory *memory = regions->memory;
    const uint64_t low_bits = ((uint64_t)2 << 20) - 1;
    uint64_t random = 0;
    rt_status status = rt_random(&random, sizeof random);
    uint64_t start =
        memory->kind == RT_MEMORY_DMABUF ? memory->dmabuf_offset : memory->region.address;
    regions->shift = ((random >> 2 & ~low_bits) | (start & low_bits)) - memory->region.address;
    return status;
}

/* If nothing says where a device's memory is, a thread is taken to run near its own device. */
static void measure_distances(verbs_regions *regions, verbs_nic_set nics) {
    const rt_memory *memory = regions->memory;
    bool is_host = memory->kind == RT_MEMORY_HOST;
    if (!is_host && rt_verbs_device_distances(memory->data, nics, regions->distance))
        return;
    int node;
    if (!is_host ||
        syscall(SYS_get_mempolicy, &node, NULL, 0UL, memory->data, MPOL_F_NODE | MPOL_F_ADDR) != 0)
        node = rt_verbs_this_node();
    VERBS_EACH_NIC(nic, nics) {
        regions->distance[nic] = rt_verbs_distance(rt_verbs_nic(nic), node);
    }
}

/* Relaxed ordering lets a NIC's writes pass each other on PCIe, which some hosts need for full
 * speed. It is safe because a write completes only after a flush. Without support it is ignored. */
static struct ibv_mr *pin(const verbs_regions *regions, const verbs_nic *nic, int rights) {
    const rt_memory *memory = regions->memory;
    uint64_t address = memory->region.address + regions->shift;
    rights |= IBV_ACCESS_RELAXED_ORDERING;
    if (memory->kind != RT_MEMORY_DMABUF)
        return rt_ibv.reg_mr_at(nic->domain, memory->data, memory->region.bytes, address,
                                (unsigned)rights);
    errno = EOPNOTSUPP;
    if (!rt_ibv.reg_dmabuf_mr)
        return NULL;
    return rt_ibv.reg_dmabuf_mr(nic->domain, memory->dmabuf_offset, memory->region.bytes, address,
                                memory->dmabuf_fd, rights);
}

static rt_status explain_refusal(int error, const rt_memory *memory, const verbs_nic *nic) {
    char size[VERBS_SIZE_TEXT], action[VERBS_SIZE_TEXT + sizeof "register "];
    snprintf(action, sizeof action, "register %s",
             rt_verbs_format_size(memory->region.bytes, size));
    rt_status status = rt_verbs_fail_pinning(error, nic, action);
    if (status == RT_OUT_OF_MEMORY)
        return status;
    if (memory->kind == RT_MEMORY_DMABUF)
        return rt_fail(RT_NOT_SUPPORTED,
                       "%s: a dma-buf needs Linux 5.12, rdma-core 34 and a NIC that imports it; "
                       "otherwise copy the device memory to host memory, and register that",
                       rt_last_error());
    if (memory->kind == RT_MEMORY_DEVICE)
        return rt_fail(RT_NOT_SUPPORTED,
                       "%s: device memory needs a peer-memory driver (modprobe nvidia_peermem), or "
                       "else RT_MEMORY_DMABUF",
                       rt_last_error());
    if (error == EFAULT && memory->region.access == RT_ACCESS_READ_ONLY)
        return rt_fail(RT_INVALID_ARGUMENT,
                       "%s: the kernel cannot pin such pages, as of a file that is mapped shared",
                       rt_last_error());
    if (error == EFAULT)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: read-only memory needs RT_ACCESS_READ_ONLY",
                       rt_last_error());
    return status;
}

static rt_status register_on(verbs_regions *regions, unsigned nic) {
    static const int remote_rights[] = {[RT_ACCESS_READ_WRITE] =
                                            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
                                        [RT_ACCESS_READ_ONLY] = IBV_ACCESS_REMOTE_READ,
                                        [RT_ACCESS_LOCAL] = 0};
    rt_access access = regions->memory->region.access;
    struct ibv_mr *region =
        pin(regions, rt_verbs_nic(nic), remote_rights[access] | IBV_ACCESS_LOCAL_WRITE);
    if (!region && errno == EFAULT && access != RT_ACCESS_READ_WRITE) /* a read-only mapping */
        region = pin(regions, rt_verbs_nic(nic), remote_rights[access]);
    if (!region)
        return explain_refusal(errno, regions->memory, rt_verbs_nic(nic));
    rt_verbs_nics_hold(1U << nic);
    regions->on[nic] = region;
    atomic_fetch_or_explicit(&regions->nics, 1U << nic, memory_order_release);
    return RT_OK;
}

static unsigned nearest_of(verbs_nic_set nics, const uint8_t distance[VERBS_MAX_NICS]) {
    unsigned nearest = (unsigned)__builtin_ctz(nics);
    VERBS_EACH_NIC(nic, nics) {
        nearest = distance[nic] < distance[nearest] ? nic : nearest;
    }
    return nearest;
}

/* Succeeds if any of the NICs has the memory. The nearest go first, since each NIC's pins count
 * against the locked-memory limit anew. */
static rt_status register_on_all(verbs_regions *regions, verbs_nic_set nics) {
    rt_status status = regions->nics == 0 ? choose_shift(regions) : RT_OK;
    if (status != RT_OK)
        return status;
    measure_distances(regions, nics & ~regions->nics);
    for (verbs_nic_set left = nics & ~regions->nics; left;) {
        unsigned nic = nearest_of(left, regions->distance);
        left &= ~(1U << nic);
        rt_status attempt = register_on(regions, nic);
        status = attempt != RT_OK ? attempt : status;
    }
    if (!(regions->nics & nics))
        return status;
    if (status != RT_OK)
        rt_log(RT_LOG_INFO, "a buffer will use fewer NICs: %s", rt_last_error());
    return RT_OK;
}

static verbs_nic_set nics_in_use(void) {
    verbs_nic_set nics = 0;
    for (unsigned nic = 0; nic < VERBS_MAX_NICS; nic++)
        nics |= (verbs_nic_set)(transports[nic] > 0) << nic;
    return nics;
}

/* With no transport yet: the NICs, if it is plain that this memory will need them. */
static verbs_nic_set open_nics_early(const rt_memory *memory) {
    rt_settings settings;
    verbs_ports ports = {0};
    bool is_host = memory->kind == RT_MEMORY_HOST;
    if ((!is_host || getenv("MESHCOMMS_TRANSPORT")) && rt_settings_load(&settings) == RT_OK &&
        (!is_host || settings.transport == RT_PROVIDER_VERBS))
        rt_verbs_nics_open(&settings, RT_LOG_DEBUG, &ports);
    return ports.nics;
}

rt_status rt_verbs_add_memory(rt_memory *memory, void **attachment) {
    if (memory->region.bytes == 0)
        return RT_OK;
    verbs_regions *regions = calloc(1, sizeof *regions);
    if (!regions)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    regions->memory = memory;
    pthread_mutex_lock(&lock);
    verbs_nic_set in_use = nics_in_use(), early = in_use ? 0 : open_nics_early(memory);
    rt_status status = in_use | early ? register_on_all(regions, in_use | early) : RT_OK;
    if (early)
        rt_verbs_nics_release(early);
    if (status == RT_OK && (regions->nics || memory->kind == RT_MEMORY_HOST)) {
        rt_list_append(&all, &regions->listed);
        *attachment = regions;
    } else {
        free(regions);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

rt_status rt_verbs_remove_memory(rt_memory *memory, void *attachment) {
    (void)memory;
    verbs_regions *regions = attachment;
    pthread_mutex_lock(&lock);
    rt_list_remove(&regions->listed);
    pthread_mutex_unlock(&lock);
    verbs_nic_set nics = regions->nics;
    VERBS_EACH_NIC(nic, nics) {
        int error = rt_ibv.dereg_mr(regions->on[nic]);
        /* EIO: the NIC has been removed, and its regions with it. */
        if (error != 0 && error != EIO)
            return rt_fail_errno(error, "cannot deregister memory from %s, so do not reuse it",
                                 rt_verbs_nic(nic)->name);
        regions->nics &= ~(1U << nic);
        rt_verbs_nics_release(1U << nic);
    }
    free(regions);
    return RT_OK;
}

void rt_verbs_regions_add_nics(verbs_nic_set nics) {
    pthread_mutex_lock(&lock);
    verbs_nic_set fresh = nics & ~nics_in_use();
    VERBS_EACH_NIC(nic, nics) {
        transports[nic]++;
    }
    /* What fails here is staged when it is used locally, and tried again when a peer asks. */
    RT_EACH(node, &all) {
        if (fresh && register_on_all(RT_CONTAINER(node, verbs_regions, listed), fresh) != RT_OK)
            rt_log(RT_LOG_INFO, "%s", rt_last_error());
    }
    pthread_mutex_unlock(&lock);
}

void rt_verbs_regions_remove_nics(verbs_nic_set nics) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_NIC(nic, nics) {
        transports[nic]--;
    }
    pthread_mutex_unlock(&lock);
}

bool rt_verbs_describe_memory(const rt_memory *memory, verbs_nic_set nics, verbs_key *key) {
    verbs_regions *regions = rt_verbs_regions(memory);
    if (!regions)
        return false;
    if (!(regions->nics & nics)) {
        pthread_mutex_lock(&lock);
        rt_status status = register_on_all(regions, nics);
        pthread_mutex_unlock(&lock);
        if (status != RT_OK) {
            rt_log(RT_LOG_WARN, "%s; so a peer reaches that memory without RDMA", rt_last_error());
            return false;
        }
    }
    *key = (verbs_key){.shift = regions->shift, .nics = regions->nics & nics};
    VERBS_EACH_NIC(nic, key->nics) {
        key->rkeys[nic] = regions->on[nic]->rkey;
        key->distance[nic] = memory->kind == RT_MEMORY_HOST ? 0 : regions->distance[nic];
    }
    return true;
}
