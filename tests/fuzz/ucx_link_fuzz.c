/* What a ucx listener parses itself: the frames on a link's socket, and its packets' headers. This
 * file stands in for UCX and the worker, and takes the stream in place of the core. */
#include "fuzz.h"

#include "core/core.h"
#include "providers/ucx/ucx.h"

#include <sys/socket.h>
#include <unistd.h>

#define LINK_ID 7

typedef struct step {
    uint8_t is_packet, is_held;
    uint8_t head_bytes, data_bytes;
    _Alignas(8) uint8_t bytes[60];
} step;

static ucx_context context;
static ucx_worker worker = {.context = &context,
                            .held_input = {&worker.held_input, &worker.held_input}};
static ucx_link *current;
static unsigned endpoints;
static uint64_t taken;

size_t take_input(rt_connection *connection, const void *data, size_t bytes, bool may_pause);

size_t take_input(rt_connection *connection, const void *data, size_t bytes, bool may_pause) {
    static uint8_t copy[512];
    REQUIRE(connection->is_ready && !may_pause && bytes <= sizeof copy);
    memcpy(copy, data, bytes);
    __asm__ volatile(""
                     :
                     : "r"(copy)
                     : "memory"); /* or the copy, and its check, would be dropped */
    taken += bytes;
    return bytes;
}

/* ---- UCX ---- */

static ucs_status_t query(ucp_worker_h handle, ucp_worker_attr_t *attributes) {
    attributes->address = (ucp_address_t *)handle;
    attributes->address_length = 0;
    return UCS_OK;
}

static void release_address(ucp_worker_h handle, ucp_address_t *address) {
    (void)handle, (void)address;
}

static ucs_status_t create_ep(ucp_worker_h handle, const ucp_ep_params_t *how, ucp_ep_h *ep) {
    (void)handle, (void)how;
    REQUIRE(endpoints++ == 0);
    *ep = (ucp_ep_h)&endpoints;
    return UCS_OK;
}

static ucs_status_ptr_t close_ep(ucp_ep_h ep, const ucp_request_param_t *how) {
    (void)how;
    REQUIRE(ep && endpoints-- == 1);
    return NULL;
}

static ucs_status_ptr_t send_message(ucp_ep_h ep, unsigned id, const void *header,
                                     size_t header_bytes, const void *data, size_t bytes,
                                     const ucp_request_param_t *how) {
    (void)id, (void)header_bytes, (void)data, (void)bytes, (void)how;
    REQUIRE(ep && ((const ucx_header *)header)->received == taken);
    return NULL;
}

ucx_functions rt_ucp = {.worker_query = query,
                        .worker_release_address = release_address,
                        .ep_create = create_ep,
                        .ep_close_nbx = close_ep,
                        .am_send_nbx = send_message};

ucx_lanes rt_ucx_lanes_of(ucp_ep_h ep) {
    REQUIRE(ep);
    return (ucx_lanes){0};
}

const char *rt_ucx_explain(ucs_status_t status) {
    (void)status;
    return "";
}

/* ---- The rest of the provider ---- */

rt_status rt_ucx_worker_join(ucx_link *link) {
    REQUIRE(!link->worker);
    link->worker = &worker;
    return RT_OK;
}

void rt_ucx_worker_leave(ucx_link *link) {
    REQUIRE(link->worker && !rt_ucx_find_link(&worker, LINK_ID));
    rt_ucx_release_input(&worker);
}

ucx_link *rt_ucx_find_link(ucx_worker *owner, uint64_t id) {
    (void)owner;
    return id == LINK_ID && current->ep && current->connection->status == RT_OK ? current : NULL;
}

bool rt_ucx_await(ucx_link *link, bool (*is_done)(ucx_link *, void *), void *argument,
                  int64_t deadline) {
    (void)deadline;
    return is_done(link, argument);
}

bool rt_ucx_worker_poll(ucx_worker *owner) {
    rt_ucx_release_input(owner);
    return rt_ucx_link_advance(current);
}

void rt_ucx_keep_polling(ucx_link *link) {
    REQUIRE(link->worker);
}

void rt_ucx_touch(ucx_link *link) {
    REQUIRE(link->worker);
}

void rt_ucx_note_use(ucx_listener *listener) {
    (void)listener;
}

bool rt_ucx_rdma_advance(ucx_link *link) {
    return !rt_list_empty(&link->posted);
}

void rt_ucx_rdma_close(ucx_link *link) {
    REQUIRE(!link->ep);
}

void rt_ucx_commit(rt_connection *connection) {
    (void)connection;
}

/* ---- The target ---- */

/* In buffers of their exact size, so that the sanitizer sees a byte too many. */
static void deliver_packet(const step *next) {
    size_t head_bytes = next->head_bytes % sizeof next->bytes;
    void *head = malloc(head_bytes + !head_bytes),
         *data = calloc(1, next->data_bytes + !next->data_bytes);
    memcpy(head, next->bytes, head_bytes);
    worker.is_holding = next->is_held & 1;
    if (!worker.is_holding)
        rt_ucx_release_input(&worker);
    rt_ucx_on_packet(&worker, head, head_bytes, data, next->data_bytes, &(ucp_am_recv_param_t){0});
    worker.is_holding = false;
    free(head);
    free(data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static rt_transport *transport;
    if (!transport) {
        setenv("MESHCOMMS_LOG", "off", 1);
        REQUIRE(rt_bind(&(rt_options){.size = sizeof(rt_options), .providers = RT_PROVIDER_SHM},
                        &transport) == RT_OK);
    }
    rt_connection connection = {.transport = transport};
    rt_list_init(&connection.busy_node);
    rt_list_init(&connection.endpoints);
    rt_list_init(&connection.leaving);
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    pthread_mutex_lock(&transport->lock); /* which keeps the service thread out */
    REQUIRE(rt_ucx_start(&connection, ends[0]) == RT_OK);
    current = connection.state;
    taken = 0;
    for (step next; size >= sizeof next; data += sizeof next, size -= sizeof next) {
        memcpy(&next, data, sizeof next);
        if (next.is_packet & 1) {
            deliver_packet(&next);
        } else {
            REQUIRE(write(ends[1], next.bytes, next.head_bytes % sizeof next.bytes) >= 0);
            current->socket.ready(&current->socket, 0);
        }
        REQUIRE(current->received == taken && connection.delivered <= current->sent);
    }
    rt_connection_fail(&connection, rt_fail(RT_ABORTED, "the run is over"));
    rt_ucx_halt(&connection);
    REQUIRE(endpoints == 0 && rt_list_empty(&worker.held_input));
    rt_list_remove(&connection.busy_node);
    pthread_mutex_unlock(&transport->lock);
    close(ends[1]);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    step next = {.is_packet = seed >> 1 & 1, .is_held = seed >> 2 & 1, .data_bytes = seed >> 3 & 3};
    ucx_frame frame = {.type = (seed >> 5) % 3, .bytes = 8};
    ucx_header header = {LINK_ID, .offset = (seed >> 5) % 4, .wants_ack = seed >> 7 & 1};
    next.head_bytes = next.is_packet ? sizeof header + (seed >> 8 & 1) : sizeof frame + frame.bytes;
    if (next.is_packet)
        memcpy(next.bytes, &header, sizeof header);
    else
        memcpy(next.bytes, &frame, sizeof frame);
    return mutate_or_append(data, size, capacity, seed, &next, sizeof next);
}
