#include "regions.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list all = {&all, &all};
static unsigned transports[VERBS_MAX_CARDS]; /* that use each card */

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&all);
    for (unsigned card = 0; card < VERBS_MAX_CARDS; card++)
        transports[card] = 0;
}

RT_ON_FORK(reset_in_child)

/* A card's keys are short, and soon come round again; so a peer that remembers one could reach the
 * next buffer registered at the same address. We therefore give the cards each registration at a
 * random address of its own. The low bits stay, or the card could not map huge pages whole. */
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

/* Nothing says where a device's memory is, so a thread is taken to run near its own device. */
static int node_of(const rt_memory *memory) {
    int node;
    if (memory->kind == RT_MEMORY_HOST &&
        syscall(SYS_get_mempolicy, &node, NULL, 0UL, memory->data, MPOL_F_NODE | MPOL_F_ADDR) == 0)
        return node;
    return rt_verbs_this_node();
}

static struct ibv_mr *pin(const verbs_regions *regions, const verbs_card *card, int rights) {
    const rt_memory *memory = regions->memory;
    uint64_t address = memory->region.address + regions->shift;
    if (memory->kind != RT_MEMORY_DMABUF)
        return rt_ibv.reg_mr_at(card->domain, memory->data, memory->region.bytes, address,
                                (unsigned)rights);
    errno = EOPNOTSUPP;
    if (!rt_ibv.reg_dmabuf_mr)
        return NULL;
    return rt_ibv.reg_dmabuf_mr(card->domain, memory->dmabuf_offset, memory->region.bytes, address,
                                memory->dmabuf_fd, rights);
}

static rt_status explain_refusal(int error, const rt_memory *memory, const verbs_card *card) {
    char size[VERBS_SIZE_TEXT], action[VERBS_SIZE_TEXT + sizeof "register "];
    snprintf(action, sizeof action, "register %s",
             rt_verbs_format_size(memory->region.bytes, size));
    rt_status status = rt_verbs_fail_pinning(error, card, action);
    if (status == RT_OUT_OF_MEMORY)
        return status;
    if (memory->kind == RT_MEMORY_DMABUF)
        return rt_fail(RT_NOT_SUPPORTED,
                       "%s: a dma-buf needs Linux 5.12, rdma-core 34 and a card that imports it; "
                       "otherwise copy the device memory to host memory, and register that",
                       rt_last_error());
    if (memory->kind == RT_MEMORY_DEVICE)
        return rt_fail(RT_NOT_SUPPORTED,
                       "%s: device memory needs a peer-memory driver (modprobe nvidia_peermem), or "
                       "else RT_MEMORY_DMABUF",
                       rt_last_error());
    if (error == EFAULT)
        return rt_fail(RT_INVALID_ARGUMENT, "%s: read-only memory needs RT_ACCESS_READ_ONLY",
                       rt_last_error());
    return status;
}

static rt_status register_on(verbs_regions *regions, unsigned card) {
    static const int remote_rights[] = {[RT_ACCESS_READ_WRITE] =
                                            IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
                                        [RT_ACCESS_READ_ONLY] = IBV_ACCESS_REMOTE_READ,
                                        [RT_ACCESS_LOCAL] = 0};
    rt_access access = regions->memory->region.access;
    struct ibv_mr *region =
        pin(regions, rt_verbs_card(card), remote_rights[access] | IBV_ACCESS_LOCAL_WRITE);
    if (!region && errno == EFAULT && access != RT_ACCESS_READ_WRITE) /* a read-only mapping */
        region = pin(regions, rt_verbs_card(card), remote_rights[access]);
    if (!region)
        return explain_refusal(errno, regions->memory, rt_verbs_card(card));
    rt_verbs_cards_hold(1U << card);
    regions->on[card] = region;
    atomic_fetch_or_explicit(&regions->cards, 1U << card, memory_order_release);
    return RT_OK;
}

static unsigned nearest_of(verbs_cards cards, int node) {
    unsigned nearest = (unsigned)__builtin_ctz(cards);
    VERBS_EACH_CARD(card, cards) {
        if (rt_verbs_distance(rt_verbs_card(card), node) <
            rt_verbs_distance(rt_verbs_card(nearest), node))
            nearest = card;
    }
    return nearest;
}

/* Succeeds if any of the cards has the memory. The nearest go first, since each card's pins count
 * against the locked-memory limit anew. */
static rt_status register_on_all(verbs_regions *regions, verbs_cards cards) {
    rt_status status = RT_OK;
    if (regions->cards == 0) {
        status = choose_shift(regions);
        regions->node = node_of(regions->memory);
    }
    if (status != RT_OK)
        return status;
    for (verbs_cards left = cards & ~regions->cards; left;) {
        unsigned card = nearest_of(left, regions->node);
        left &= ~(1U << card);
        rt_status attempt = register_on(regions, card);
        status = attempt != RT_OK ? attempt : status;
    }
    if (!(regions->cards & cards))
        return status;
    if (status != RT_OK)
        rt_log(RT_LOG_INFO, "a buffer will use fewer cards: %s", rt_last_error());
    return RT_OK;
}

static verbs_cards cards_in_use(void) {
    verbs_cards cards = 0;
    for (unsigned card = 0; card < VERBS_MAX_CARDS; card++)
        cards |= (verbs_cards)(transports[card] > 0) << card;
    return cards;
}

/* With no transport yet: the cards, if it is plain that this memory will need them. */
static verbs_cards open_cards_early(const rt_memory *memory) {
    rt_settings settings;
    verbs_cards cards = 0;
    bool is_host = memory->kind == RT_MEMORY_HOST;
    if ((!is_host || getenv("MESHCOMMS_TRANSPORT")) && rt_settings_load(&settings) == RT_OK &&
        (!is_host || settings.transport == RT_PROVIDER_VERBS))
        rt_verbs_cards_open(&settings, &cards);
    return cards;
}

rt_status rt_verbs_add_memory(rt_memory *memory, void **attachment) {
    if (memory->region.bytes == 0)
        return RT_OK;
    verbs_regions *regions = calloc(1, sizeof *regions);
    if (!regions)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a registration");
    regions->memory = memory;
    pthread_mutex_lock(&lock);
    verbs_cards in_use = cards_in_use(), early = in_use ? 0 : open_cards_early(memory);
    rt_status status = in_use | early ? register_on_all(regions, in_use | early) : RT_OK;
    if (early)
        rt_verbs_cards_release(early);
    if (status == RT_OK && (regions->cards || memory->kind == RT_MEMORY_HOST)) {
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
    verbs_cards cards = regions->cards;
    VERBS_EACH_CARD(card, cards) {
        int error = rt_ibv.dereg_mr(regions->on[card]);
        /* EIO: the card has been removed, and its regions with it. */
        if (error != 0 && error != EIO)
            return rt_fail_errno(error, "cannot deregister memory from %s, so do not reuse it",
                                 rt_verbs_card(card)->name);
        regions->cards &= ~(1U << card);
        rt_verbs_cards_release(1U << card);
    }
    free(regions);
    return RT_OK;
}

void rt_verbs_regions_enlist(verbs_cards cards) {
    pthread_mutex_lock(&lock);
    verbs_cards fresh = cards & ~cards_in_use();
    VERBS_EACH_CARD(card, cards) {
        transports[card]++;
    }
    /* What fails here is staged when it is used locally, and tried again when a peer asks. */
    RT_EACH(node, &all) {
        if (fresh && register_on_all(RT_CONTAINER(node, verbs_regions, listed), fresh) != RT_OK)
            rt_log(RT_LOG_INFO, "%s", rt_last_error());
    }
    pthread_mutex_unlock(&lock);
}

void rt_verbs_regions_dismiss(verbs_cards cards) {
    pthread_mutex_lock(&lock);
    VERBS_EACH_CARD(card, cards) {
        transports[card]--;
    }
    pthread_mutex_unlock(&lock);
}

static rt_status describe(const rt_memory *memory, verbs_cards cards, verbs_keys *keys) {
    verbs_regions *regions = rt_verbs_regions(memory);
    if (!regions)
        return rt_fail(RT_NOT_SUPPORTED, "none of the peer's cards can reach this memory");
    if (!(regions->cards & cards)) {
        pthread_mutex_lock(&lock);
        rt_status status = register_on_all(regions, cards);
        pthread_mutex_unlock(&lock);
        if (status != RT_OK)
            return rt_fail(status, "the peer %s", rt_last_error());
    }
    *keys = (verbs_keys){.address = memory->region.address,
                         .bytes = memory->region.bytes,
                         .access = memory->region.access,
                         .cards = regions->cards & cards,
                         .shift = regions->shift};
    VERBS_EACH_CARD(card, keys->cards) {
        keys->remote_keys[card] = regions->on[card]->rkey;
    }
    return RT_OK;
}

rt_status rt_verbs_grant(const verbs_access *access, verbs_cards cards, verbs_keys *keys) {
    rt_memory *memory;
    rt_status status =
        rt_memory_pin(access->key, access->address, access->bytes, access->write, &memory);
    if (status != RT_OK)
        return status;
    status = describe(memory, cards, keys);
    rt_memory_unpin(memory);
    return status;
}
