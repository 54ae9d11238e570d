/* Two honest peers on channels, with the input as the schedule: who sends, receives or closes
 * when, and how far the stream and the RDMA have got. A receive that succeeds has the bytes that
 * were sent, a buffer that was given back is left alone, and nothing on an open channel stalls. */
#include "provider.h"

#define CHANNELS 2
#define MESSAGES 6 /* on each channel, each way */
#define LONGEST 150000
#define WINDOW (128 << 10)

enum {
    SEND,
    POST,
    KEEP,
    RECEIVE_KEPT,
    CARRY,
    WORK,
    CLOSE,
    CUT,
    ACTIONS
};

typedef struct step {
    uint8_t action, side, channel, detail;
} step;

typedef struct call {
    rt_result result;
    bool has_begun, has_ended;
} call;

/* One direction of a channel. */
typedef struct flow {
    size_t bytes[MESSAGES], sent, matched;
    call sends[MESSAGES], receives[MESSAGES];
    const rt_message *kept[MESSAGES];
} flow;

static char buffers[2][CHANNELS][MESSAGES][2][LONGEST], pattern[LONGEST + 256];
static rt_memory *registration;
static flow flows[2][CHANNELS]; /* by sender */
static rt_channel *channels[2][CHANNELS];
static bool is_cut;

static const char *contents(size_t sender, size_t channel, size_t message) {
    return pattern + (sender * CHANNELS + channel) * MESSAGES + message;
}

static rt_view view_of(size_t sender, size_t channel, size_t message, bool is_output,
                       unsigned detail) {
    return (rt_view){buffers[sender][channel][message][is_output],
                     flows[sender][channel].bytes[message], detail & 128 ? registration : NULL};
}

static bool has_just_ended(call *pending) {
    bool ends = pending->has_begun && !pending->has_ended && pending->result != RT_PENDING;
    pending->has_ended |= ends;
    return ends;
}

/* As a program would, it reuses each buffer as soon as it has it back. */
static void reuse_buffers(size_t sender, size_t channel) {
    flow *self = &flows[sender][channel];
    for (size_t i = 0; i < self->sent; i++) {
        char(*both)[LONGEST] = buffers[sender][channel][i];
        if (has_just_ended(&self->sends[i]))
            memset(both[0], 0, self->bytes[i]);
        if (!has_just_ended(&self->receives[i]))
            continue;
        REQUIRE(self->receives[i].result != RT_OK ||
                memcmp(both[1], contents(sender, channel, i), self->bytes[i]) == 0);
        memcpy(both[1], pattern + 255, self->bytes[i]);
    }
}

static void send_next(size_t side, size_t channel, unsigned detail) {
    static const size_t lengths[] = {0, 1, 5000, 32768, 32769, 60000, 100000, LONGEST};
    static const uint64_t headrooms[] = {RT_WAIT_FOR_CREDIT, 1, WINDOW / 2, RT_RENDEZVOUS};
    flow *self = &flows[side][channel];
    uint64_t i = self->sent++;
    self->bytes[i] = lengths[detail % 8];
    rt_view from = view_of(side, channel, i, false, detail);
    memcpy(from.data, contents(side, channel, i), from.bytes);
    self->sends[i].has_begun = true;
    REQUIRE(rt_channel_send(channels[side][channel], &i, sizeof i, from, headrooms[detail / 8 % 4],
                            &self->sends[i].result) == RT_OK);
}

static void receive(size_t side, size_t channel, size_t i, unsigned detail) {
    flow *self = &flows[!side][channel];
    rt_view to = view_of(!side, channel, i, true, detail);
    rt_result *result = &self->receives[i].result;
    self->receives[i].has_begun = true;
    REQUIRE((self->kept[i] ? rt_message_receive(self->kept[i], to, result)
                           : rt_channel_receive(channels[side][channel], i, to, result)) == RT_OK);
    self->kept[i] = NULL;
}

static void run(step next) {
    size_t side = next.side % 2, channel = next.channel % CHANNELS;
    rt_channel *open = channels[side][channel];
    flow *in = &flows[!side][channel];
    const rt_message *message = open ? rt_channel_peek(open) : NULL;
    if (next.action == SEND && open && flows[side][channel].sent < MESSAGES) {
        send_next(side, channel, next.detail);
    } else if (next.action == POST && open && in->matched < in->sent) {
        receive(side, channel, in->matched++, next.detail);
    } else if (next.action == KEEP && message) {
        REQUIRE(message->header[0] == in->matched && message->bytes == in->bytes[in->matched]);
        rt_message_keep(in->kept[in->matched++] = message);
    } else if (next.action == RECEIVE_KEPT && open && in->kept[next.detail % MESSAGES]) {
        receive(side, channel, next.detail % MESSAGES, next.detail);
    } else if (next.action == CARRY) {
        carry(&sides[side], &sides[!side], 1 + (size_t)next.detail * next.detail);
    } else if (next.action == WORK) {
        do_work(&sides[side], next.detail % 2);
    } else if (next.action == CLOSE) {
        rt_channel_close(open);
        channels[side][channel] = NULL;
    } else if (next.action == CUT) {
        cut(&sides[side]);
        is_cut = true;
    }
    for (size_t i = 0; i < (size_t)2 * CHANNELS; i++)
        reuse_buffers(i % 2, i / 2);
}

static bool move_everything(void) {
    bool moved = false;
    for (size_t side = 0; side < 2; side++) {
        rt_progress(sides[side].transport);
        moved |= carry(&sides[side], &sides[!side], SIZE_MAX) > 0;
        moved |= do_work(&sides[side], 0);
        run((step){.action = ACTIONS});
    }
    return moved;
}

static void receive_the_rest(size_t side, size_t channel) {
    flow *in = &flows[!side][channel];
    for (size_t i = 0; channels[side][channel] && i < in->sent; i++)
        if (!in->receives[i].has_begun)
            receive(side, channel, i, 0);
}

static void require_outcome(size_t sender, size_t channel) {
    const flow *self = &flows[sender][channel];
    bool is_open = !is_cut && channels[0][channel] && channels[1][channel];
    for (size_t i = 0; i < self->sent; i++) {
        REQUIRE(channels[sender][channel] || self->sends[i].has_ended);
        REQUIRE(!is_open || (self->sends[i].result == RT_OK && self->receives[i].result == RT_OK));
        REQUIRE(!self->receives[i].has_ended ||
                memcmp(buffers[sender][channel][i][1], pattern + 255, self->bytes[i]) == 0);
    }
}

static void start(void) {
    open_sides();
    registration = expose(buffers, sizeof buffers, RT_ACCESS_READ_ONLY);
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (char)(1 + rand_r(&seed) % 255);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!registration)
        start();
    memset(flows, 0, sizeof flows);
    is_cut = false;
    chosen_hardware = size ? data[0] % HARDWARE_KINDS : NO_RDMA;
    rt_endpoint *endpoints[2];
    for (size_t side = 0; side < 2; side++) {
        REQUIRE(rt_endpoint_open(sides[side].transport, rt_address(sides[!side].transport), NULL,
                                 NULL, &endpoints[side]) == RT_OK);
        for (uint64_t i = 0; i < CHANNELS; i++)
            REQUIRE(rt_channel_open(endpoints[side], (rt_channel_name){{i}}, (rt_channel_name){{i}},
                                    WINDOW, &channels[side][i]) == RT_OK);
    }
    for (size_t at = sizeof(step); at + sizeof(step) <= size; at += sizeof(step))
        run((step){data[at], data[at + 1], data[at + 2], data[at + 3]});
    for (size_t i = 0; i < (size_t)2 * CHANNELS; i++)
        receive_the_rest(i % 2, i / 2);
    while (move_everything())
        continue;
    for (size_t i = 0; i < (size_t)2 * CHANNELS; i++)
        require_outcome(i % 2, i / 2);
    for (size_t side = 0; side < 2; side++)
        rt_endpoint_release(endpoints[side]);
    for (size_t side = 0; side < 2; side++) {
        cut(&sides[side]);
        require_empty(&sides[side]);
    }
    return 0;
}

/* Adds a run of steps, among which faults are rare. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (seed % 4 == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    size = seed % 4 == 1 ? 0 : size - size % sizeof(step);
    for (int i = 0; i < 80 && size + sizeof(step) <= capacity; i++) {
        int odds = rand_r(&seed) % 200;
        data[size++] = (uint8_t)(odds == 0   ? CUT
                                 : odds < 5  ? CLOSE
                                 : odds < 50 ? CARRY
                                             : odds % CLOSE);
        for (size_t field = 1; field < sizeof(step); field++)
            data[size++] = (uint8_t)(rand_r(&seed) >> 8);
    }
    return size;
}
