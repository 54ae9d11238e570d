/* A connection that is fed by a peer that knows the secret and the keys, while calls of every kind
 * are pending on it. The input's first byte chooses the hardware, and the size of the pieces in
 * which the rest arrives. */
#include "provider.h"

#include <sys/mman.h>

#define PAGE ((size_t)4096)
#define LONG_BYTES ((size_t)70000)
#define CALLS 8

/* Fixed, so that an input means the same in every run. Of five pages, the second is registered for
 * writing and the fourth for reading. The sanitizers leave this address free. */
#define ARENA ((uintptr_t)0x20000000)
#define WRITABLE (ARENA + PAGE)
#define READABLE (ARENA + 3 * PAGE)

static struct side *const self = sides;

static void expose_page(uintptr_t address, rt_access access) {
    rt_memory *memory = expose((void *)address, PAGE, access);
    memory->key[0] = 1;
    memory->key[1] = rt_key_slot(memory->key);
}

static void start(void) {
    REQUIRE(mmap((void *)ARENA, 5 * PAGE, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == (void *)ARENA);
    expose_page(WRITABLE, RT_ACCESS_READ_WRITE);
    expose_page(READABLE, RT_ACCESS_READ_ONLY);
    open_sides();
}

static void feed_and_move(const void *data, size_t bytes) {
    feed(self, data, bytes);
    rt_progress(self->transport);
    carry(self, NULL, SIZE_MAX);
    do_work(self, 0);
}

/* The peer joins, and opens a channel of each kind, under that kind's number. */
static void open_channels(void) {
    const uint64_t *secret = rt_transport_identity(self->transport)->secret;
    uint8_t head[RT_FIELDS_BYTES + RT_CLAIM_BYTES];
    feed(self, head,
         rt_frame_encode(&(rt_frame){.type = RT_FRAME_JOIN, .claim.key = {secret[0], secret[1]}},
                         head));
    for (rt_kind kind = 0; kind < RT_KINDS; kind++) {
        rt_frame open = {.type = RT_FRAME_OPEN, .channel = kind, .value = kind};
        open.word = kind == RT_KIND_NOTIFICATION ? RT_NOTIFICATION_WINDOW : RT_MESSAGE_WINDOW;
        feed(self, head, rt_frame_encode(&open, head));
    }
    REQUIRE(self->connection);
}

static void start_calls(rt_endpoint *endpoint, rt_view *views, rt_request **requests) {
    rt_call calls[CALLS];
    for (size_t i = 0; i < CALLS; i++) {
        size_t bytes = i < 6 ? 300 : LONG_BYTES;
        views[i] = (rt_view){calloc(1, bytes), bytes, NULL};
        calls[i] = (rt_call){.size = sizeof(rt_call), .request = &requests[i]};
    }
    rt_remote remote = {.address = WRITABLE, .bytes = 300, .key = {1, 0}};
    rt_box box = {8, 1, {10}, {30}, {20}};
    REQUIRE(rt_read_box(endpoint, views[0], remote, &box, &calls[0]) == RT_OK);
    REQUIRE(rt_write_notify(endpoint, views[1], remote, 1, &calls[1]) == RT_OK);
    REQUIRE(rt_read(endpoint, views[2], remote, &calls[2]) == RT_OK);
    REQUIRE(rt_send(endpoint, views[3], &calls[3]) == RT_OK);
    REQUIRE(rt_recv(self->transport, endpoint, views[4], &calls[4], NULL) == RT_OK);
    REQUIRE(rt_wait_notify(self->transport, endpoint, &calls[5], NULL) == RT_OK);
    REQUIRE(rt_send(endpoint, views[6], &calls[6]) == RT_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!self->transport)
        start();
    chosen_hardware = size > 0 ? data[0] % HARDWARE_KINDS : NO_RDMA;
    rt_endpoint *endpoint;
    rt_channel *channel;
    rt_channel_name name = {{0}};
    REQUIRE(rt_endpoint_open(self->transport, rt_address(sides[1].transport), NULL, NULL,
                             &endpoint) == RT_OK);
    REQUIRE(rt_channel_open(endpoint, name, name, PAGE, &channel) == RT_OK);
    open_channels();
    rt_view views[CALLS], named = {malloc(PAGE), PAGE, NULL};
    rt_request *requests[CALLS];
    rt_result result;
    start_calls(endpoint, views, requests);

    size_t step = size > 0 ? 16 + 4 * (size_t)data[0] : 0, at = 1;
    for (; at + step < size / 2; at += step)
        feed_and_move(data + at, step);
    /* These may take a message while it is still arriving. */
    rt_call late = {.size = sizeof late, .request = &requests[CALLS - 1]};
    REQUIRE(rt_recv(self->transport, endpoint, views[CALLS - 1], &late, NULL) == RT_OK);
    REQUIRE(rt_channel_receive(channel, 0, named, &result) == RT_OK);
    if (step % 64 == 0)
        rt_abort(endpoint);
    for (; at < size; at += step)
        feed_and_move(data + at, step < size - at ? step : size - at);
    cut(self);

    for (size_t i = 0; i < CALLS; i++) {
        REQUIRE(rt_request_test(requests[i]) != RT_PENDING);
        rt_request_free(requests[i]);
        free(views[i].data);
    }
    rt_disconnect(endpoint);
    REQUIRE(result != RT_PENDING);
    free(named.data);
    cut(&sides[1]);
    require_empty(self);
    static const char zeros[3 * PAGE];
    REQUIRE(memcmp((void *)ARENA, zeros, PAGE) == 0);
    REQUIRE(memcmp((void *)(WRITABLE + PAGE), zeros, 3 * PAGE) == 0);
    return 0;
}

static rt_frame plausible_frame(unsigned *seed, rt_span *span) {
    static const size_t lengths[] = {0, 1, 2, 80, 300, 1000};
    static const uint64_t keys[2][2] = {{1, 0}, {1, 1}};
    rt_frame frame = {.type = (rt_frame_type)(rand_r(seed) % RT_FRAME_TYPES),
                      .word = lengths[rand_r(seed) % 6],
                      .value = rand_r(seed) % 3,
                      .channel = rand_r(seed) % RT_KINDS};
    size_t length = lengths[rand_r(seed) % 6];
    uint64_t slot = rand_r(seed) % 2;
    frame.claim = (rt_claim){{1, slot}, slot ? READABLE : WRITABLE, PAGE};
    if (frame.type == RT_FRAME_WRITE || frame.type == RT_FRAME_READ) {
        *span = (rt_span){frame.claim.address + PAGE - 4 * length, 2 * length, length, 2};
        frame.spans = span;
        frame.count = length > 0;
        frame.flags = rand_r(seed) % 4;
        frame.payload = frame.type == RT_FRAME_WRITE ? 2 * length : 0;
    } else if (frame.type == RT_FRAME_MESSAGE) {
        frame.flags = slot ? RT_FLAG_LONG | rand_r(seed) % 8 : 0;
        frame.payload = frame.flags > RT_FLAG_LONG ? 0 : length;
        frame.word = !slot ? length : frame.channel == RT_KIND_NAMED ? PAGE : LONG_BYTES;
    } else if (frame.type == RT_FRAME_MORE || frame.type == RT_FRAME_DATA) {
        frame.payload = length;
    } else if (frame.type == RT_FRAME_KEY) {
        frame.word = frame.value = 0;
        frame.header = keys[slot];
        frame.count = length ? sizeof *keys : 0;
    }
    return frame;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    rt_span span;
    rt_frame frame = plausible_frame(&seed, &span);
    size_t most = RT_FIELDS_BYTES + RT_CLAIM_BYTES + RT_SPAN_BYTES + frame.payload;
    if (seed % 2 == 0 || size == 0 || size + most > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    size = seed % 32 == 1 ? 1 : size;
    size += rt_frame_encode(&frame, data + size);
    memset(data + size, 'x', frame.payload);
    return size + frame.payload;
}
