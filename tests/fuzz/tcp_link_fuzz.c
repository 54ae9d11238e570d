/* A whole tcp link, fed by a peer that knows the secret and the keys, while calls of every kind are
 * pending on it. The socket is one end of a socket pair, and the input's first byte chooses the
 * size of the pieces in which the rest arrives. */
#include "fuzz.h"

#include "core/address.h"
#include "core/core.h"
#include "providers/tcp/tcp.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define CALLS 6

/* Fixed, so that an input means the same in every run. Of five pages, the second is registered for
 * writing and the fourth for reading. The sanitizers leave this address free. */
#define ARENA ((uintptr_t)0x20000000)
#define WRITABLE (ARENA + PAGE)
#define READABLE (ARENA + 3 * PAGE)

static const rt_identity peer = {7, {8, 9}};
static rt_transport *transport;

static void expose(uintptr_t address, rt_access access) {
    rt_memory *memory;
    rt_memory_options options = {.size = sizeof options, .access = access};
    REQUIRE(rt_register((void *)address, PAGE, &options, &memory) == RT_OK);
    memory->key[0] = 1;
    memory->key[1] = rt_key_slot(memory->key);
}

static void start(void) {
    setenv("MESHCOMMS_SOCKET_IFNAME", "lo", 1);
    setenv("MESHCOMMS_LOG", "off", 1);
    REQUIRE(mmap((void *)ARENA, 5 * PAGE, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (void *)ARENA);
    expose(WRITABLE, RT_ACCESS_READ_WRITE);
    expose(READABLE, RT_ACCESS_READ_ONLY);
    rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_TCP};
    REQUIRE(rt_bind(&options, &transport) == RT_OK);
    rt_service_remove(transport); /* one thread, so that every run is the same */
}

static void settle(void) {
    rt_lock(transport);
    while (rt_poll(transport))
        continue;
    rt_unlock(transport);
}

static void feed(int fd, const uint8_t *data, size_t size) {
    send(fd, data, size, MSG_NOSIGNAL);
    settle();
}

static rt_endpoint *connect_over(const int fds[2]) {
    rt_handshake hello = {.sender = peer.id,
                          .private_data = {rt_tcp_proof(&peer, rt_id(transport))}};
    rt_lock(transport);
    REQUIRE(rt_tcp_accept(transport->paths[0].listener, fds[0],
                          &(rt_net_address){.v4.sin_family = AF_INET}, &hello,
                          hello.private_data) == RT_OK);
    rt_unlock(transport);

    char address[RT_MAX_ADDRESS];
    rt_address_begin(address, &peer);
    rt_address_append(address, RT_PROVIDER_TCP, "nowhere");
    rt_endpoint *endpoint;
    rt_request *request;
    REQUIRE(rt_connect(transport, address, &(rt_call){.size = sizeof(rt_call), .request = &request},
                       &endpoint) == RT_OK);
    uint8_t joined[TCP_HEADER_BYTES];
    feed(fds[1], joined, rt_tcp_encode(&(tcp_frame){.type = TCP_JOINED}, joined));
    REQUIRE(rt_request_test(request) == RT_OK);
    rt_request_free(request);
    return endpoint;
}

static void start_calls(rt_endpoint *endpoint, rt_view *views, rt_request **requests) {
    rt_call calls[CALLS];
    for (size_t i = 0; i < CALLS; i++) {
        views[i] = (rt_view){calloc(1, 300), 300, NULL};
        calls[i] = (rt_call){.size = sizeof(rt_call), .request = &requests[i]};
    }
    rt_remote remote = {.address = WRITABLE, .bytes = 300, .key = {1, 0}};
    rt_box box = {8, 1, {10}, {30}, {20}};
    REQUIRE(rt_read_box(endpoint, views[0], remote, &box, &calls[0]) == RT_OK);
    REQUIRE(rt_write_notify(endpoint, views[1], remote, 1, &calls[1]) == RT_OK);
    REQUIRE(rt_read(endpoint, views[2], remote, &calls[2]) == RT_OK);
    REQUIRE(rt_send(endpoint, views[3], &calls[3]) == RT_OK);
    REQUIRE(rt_recv(transport, endpoint, views[4], &calls[4], NULL) == RT_OK);
    REQUIRE(rt_wait_notify(transport, endpoint, &calls[5], NULL) == RT_OK);
}

/* Takes one more message, perhaps while it is still arriving. */
static void receive_late(rt_endpoint *endpoint, rt_view *view, rt_request **request) {
    *view = (rt_view){malloc(PAGE), PAGE, NULL};
    rt_call call = {.size = sizeof call, .request = request};
    REQUIRE(rt_recv(transport, endpoint, *view, &call, NULL) == RT_OK);
}

static void forget_links(void) {
    rt_lock(transport);
    rt_tcp_links_close(transport->paths[0].listener);
    rt_unlock(transport);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!transport)
        start();
    int fds[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    rt_endpoint *endpoint = connect_over(fds);
    rt_view views[CALLS + 1];
    rt_request *requests[CALLS + 1];
    start_calls(endpoint, views, requests);

    size_t step = size > 0 ? 16 + 4 * (size_t)data[0] : 0, at = 1;
    for (; at + step < size / 2; at += step)
        feed(fds[1], data + at, step);
    receive_late(endpoint, &views[CALLS], &requests[CALLS]);
    if (step % 64 == 0)
        rt_abort(endpoint);
    for (; at < size; at += step)
        feed(fds[1], data + at, step < size - at ? step : size - at);
    close(fds[1]);
    settle();

    for (size_t i = 0; i <= CALLS; i++) {
        REQUIRE(rt_request_test(requests[i]) != RT_PENDING);
        rt_request_free(requests[i]);
        free(views[i].data);
    }
    rt_disconnect(endpoint);
    forget_links();
    static const char zeros[3 * PAGE];
    REQUIRE(memcmp((void *)ARENA, zeros, PAGE) == 0);
    REQUIRE(memcmp((void *)(WRITABLE + PAGE), zeros, 3 * PAGE) == 0);
    return 0;
}

static tcp_frame plausible_frame(unsigned *seed, tcp_span *span) {
    static const size_t lengths[] = {0, 1, 2, 80, 300, 1000};
    tcp_frame frame = {.type = (tcp_frame_type)(rand_r(seed) % TCP_FRAME_TYPES),
                       .word = lengths[rand_r(seed) % 6],
                       .value = rand_r(seed) % 3};
    size_t length = lengths[rand_r(seed) % 6];
    uint64_t slot = rand_r(seed) % 2;
    frame.claim = (tcp_claim){{1, slot}, slot ? READABLE : WRITABLE, PAGE};
    if (frame.type == TCP_WRITE || frame.type == TCP_READ) {
        *span = (tcp_span){frame.claim.address + PAGE - 4 * length, 2 * length, length, 2};
        frame.spans = span;
        frame.span_count = length > 0;
        frame.flags = rand_r(seed) % 4;
        frame.payload = frame.type == TCP_WRITE ? 2 * length : 0;
    } else if (frame.type == TCP_MESSAGE || frame.type == TCP_MORE || frame.type == TCP_DATA) {
        frame.payload = length;
    }
    return frame;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    tcp_span span;
    tcp_frame frame = plausible_frame(&seed, &span);
    size_t most = TCP_HEADER_BYTES + TCP_CLAIM_BYTES + TCP_SPAN_BYTES + frame.payload;
    if (seed % 2 == 0 || size == 0 || size + most > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    size = seed % 32 == 1 ? 1 : size;
    size += rt_tcp_encode(&frame, data + size);
    memset(data + size, 'x', frame.payload);
    return size + frame.payload;
}
