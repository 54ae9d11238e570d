/* Serving the passive endpoint's reads and writes. Its key, range and permission are checked each
 * time that memory is touched, so deregistering never waits for the network. */
#include "tcp.h"

#include <stdlib.h>

/* The answer that is owed for one READ, or for consecutive writes. */
typedef struct answer {
    rt_list node;
    bool owes_data;
    unsigned calls_done;
    tcp_refusal refusal; /* of a write */
    bool is_read;
    tcp_frame frame;
    tcp_span spans[];
} answer;

rt_memory *rt_tcp_pin(const tcp_claim *claim, bool write, tcp_refusal *refusal) {
    if (refusal->cause || claim->bytes == 0)
        return NULL;
    rt_memory *memory;
    rt_status status = rt_memory_pin(claim->key, claim->address, claim->bytes, write, &memory);
    if (status == RT_OK && memory->kind == RT_MEMORY_HOST)
        return memory;
    *refusal = (tcp_refusal){.cause = TCP_DEVICE_MEMORY, .key = {claim->key[0], claim->key[1]}};
    if (status == RT_OK)
        rt_memory_unpin(memory);
    else
        refusal->cause =
            rt_memory_describe(claim->key, &refusal->region) ? TCP_NOT_ALLOWED : TCP_UNKNOWN_KEY;
    return NULL;
}

static rt_status owe(tcp_target *target, unsigned answers) {
    target->answers_owed += answers;
    if (target->answers_owed > TCP_MAX_OWED)
        return rt_tcp_fail_protocol("too many calls at once");
    return RT_OK;
}

static answer *queue_answer(tcp_target *target, size_t span_count) {
    answer *made = malloc(sizeof *made + span_count * sizeof(tcp_span));
    if (made) {
        *made = (answer){0};
        rt_list_append(&target->answers, &made->node);
    }
    return made;
}

static void free_answer(answer *item) {
    rt_list_remove(&item->node);
    free(item);
}

static rt_status no_memory(void) {
    return rt_fail(RT_OUT_OF_MEMORY, "no memory to answer it");
}

rt_status rt_tcp_begin_write(tcp_link *link, const tcp_frame *frame) {
    link->listener->has_served |= !(frame->flags & TCP_FLAG_NOTIFY);
    if (frame->payload > 0) {
        tcp_body_add_spans(&link->input->body, frame);
        return RT_OK;
    }
    rt_memory *pinned = rt_tcp_pin(&frame->claim, true, &link->target.writing);
    if (pinned)
        rt_memory_unpin(pinned);
    return RT_OK;
}

static rt_status queue_ack(tcp_target *target) {
    if (!target->writing.cause && !rt_list_empty(&target->answers)) {
        answer *last = RT_CONTAINER(target->answers.previous, answer, node);
        if (!last->is_read && !last->refusal.cause) {
            last->calls_done++;
            return RT_OK;
        }
    }
    answer *ack = queue_answer(target, 0);
    if (!ack)
        return no_memory();
    ack->calls_done = 1;
    ack->refusal = target->writing;
    target->writing.cause = TCP_NO_CAUSE;
    return RT_OK;
}

rt_status rt_tcp_finish_write(tcp_link *link, const tcp_frame *frame) {
    tcp_target *target = &link->target;
    if (!(frame->flags & TCP_FLAG_LAST))
        return RT_OK;
    rt_status status = owe(target, 1);
    if (status == RT_OK && frame->flags & TCP_FLAG_NOTIFY)
        status = rt_tcp_deliver_notification(link, frame, target->writing.cause != TCP_NO_CAUSE);
    return status == RT_OK ? queue_ack(target) : status;
}

rt_status rt_tcp_begin_read(tcp_link *link, const tcp_frame *frame) {
    link->listener->has_served = true;
    unsigned calls = frame->flags & TCP_FLAG_LAST;
    rt_status status = owe(&link->target, 1 + calls);
    if (status != RT_OK)
        return status;
    answer *read = queue_answer(&link->target, frame->span_count);
    if (!read)
        return no_memory();
    read->is_read = read->owes_data = true;
    read->calls_done = calls;
    read->frame = *frame;
    read->frame.spans = memcpy(read->spans, frame->spans, frame->span_count * sizeof(tcp_span));
    return RT_OK;
}

static void put_data(tcp_link *link, const tcp_frame *read) {
    rt_memory *pinned = rt_tcp_pin(&read->claim, false, &link->target.reading);
    if (pinned)
        tcp_body_add_spans(&link->output->body, read);
    rt_tcp_put(link, &(tcp_frame){.type = TCP_DATA, .payload = link->output->body.bytes});
    if (pinned)
        rt_memory_unpin(pinned);
}

static void put_ack(tcp_link *link, unsigned calls, tcp_refusal *refusal) {
    if (!refusal->cause) {
        rt_tcp_put(link, &(tcp_frame){.type = TCP_DONE, .word = calls});
        return;
    }
    const rt_region *region = &refusal->region;
    tcp_claim allowed = {{refusal->key[0], refusal->key[1]}, region->address, region->bytes};
    rt_tcp_put(link, &(tcp_frame){.type = TCP_REFUSED,
                                  .value = refusal->cause,
                                  .word = region->access,
                                  .claim = allowed});
    refusal->cause = TCP_NO_CAUSE;
}

/* A read's ack is formed only once its data has left, since until then it can still fail. */
bool rt_tcp_produce_answer(tcp_link *link) {
    tcp_target *target = &link->target;
    if (rt_list_empty(&target->answers))
        return false;
    answer *next = RT_CONTAINER(target->answers.next, answer, node);
    if (next->owes_data) {
        put_data(link, &next->frame);
        next->owes_data = false;
        target->answers_owed--;
    } else {
        put_ack(link, next->calls_done, next->is_read ? &target->reading : &next->refusal);
        target->answers_owed -= next->calls_done;
        next->calls_done = 0;
    }
    if (next->calls_done == 0)
        free_answer(next);
    return true;
}

void rt_tcp_target_stop(tcp_link *link) {
    RT_EACH(node, &link->target.answers) {
        free_answer(RT_CONTAINER(node, answer, node));
    }
}
