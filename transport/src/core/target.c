/* Serving the peer's reads and writes. Their key, range and permission are checked each
 * time that memory is touched, so deregistering never waits for the network. */
#include "core/messages.h"

#include <stdlib.h>

/* The answer that is owed for one READ, or for consecutive writes. */
typedef struct answer {
    rt_list node;
    bool owes_data;
    unsigned calls_done;
    rt_refusal refusal; /* of a write */
    bool is_read;
    rt_frame frame;
    rt_span spans[];
} answer;

rt_memory *rt_target_pin(rt_target *target, const rt_claim *claim, bool write) {
    rt_refusal *refusal = write ? &target->writing : &target->reading;
    if (refusal->cause || claim->bytes == 0)
        return NULL;
    rt_memory *memory;
    rt_status status = rt_memory_pin(claim->key, claim->address, claim->bytes, write, &memory);
    if (status == RT_OK && memory->kind == RT_MEMORY_HOST)
        return memory;
    *refusal = (rt_refusal){.cause = RT_DEVICE_MEMORY, .key = {claim->key[0], claim->key[1]}};
    if (status == RT_OK)
        rt_memory_unpin(memory);
    else
        refusal->cause =
            rt_memory_describe(claim->key, &refusal->region) ? RT_NOT_ALLOWED : RT_UNKNOWN_KEY;
    return NULL;
}

static rt_status owe(rt_target *target, unsigned answers) {
    target->answers_owed += answers;
    if (target->answers_owed > RT_MAX_OWED)
        return rt_fail_protocol("too many calls at once");
    return RT_OK;
}

static answer *queue_answer(rt_target *target, size_t count) {
    answer *made = malloc(sizeof *made + count * sizeof(rt_span));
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

static bool has_target(rt_connection *connection) {
    if (!connection->target && (connection->target = calloc(1, sizeof(rt_target))))
        rt_list_init(&connection->target->answers);
    return connection->target != NULL;
}

rt_status rt_on_write(rt_connection *connection, const rt_frame *frame) {
    if (!has_target(connection))
        return no_memory();
    connection->has_served |= !(frame->flags & RT_FLAG_NOTIFY);
    if (frame->payload > 0) {
        rt_body_add_spans(&connection->input->body, frame);
        return RT_OK;
    }
    rt_memory *pinned = rt_target_pin(connection->target, &frame->claim, true);
    if (pinned)
        rt_memory_unpin(pinned);
    return RT_OK;
}

static rt_status queue_ack(rt_target *target) {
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
    target->writing.cause = RT_NO_CAUSE;
    return RT_OK;
}

rt_status rt_finish_write(rt_connection *connection, const rt_frame *frame) {
    rt_target *target = connection->target;
    if (!(frame->flags & RT_FLAG_LAST))
        return RT_OK;
    rt_connection_schedule(connection);
    rt_status status = owe(target, 1);
    if (status == RT_OK && frame->flags & RT_FLAG_NOTIFY)
        status = rt_receive_notification(connection, frame, target->writing.cause != RT_NO_CAUSE);
    return status == RT_OK ? queue_ack(target) : status;
}

rt_status rt_on_read(rt_connection *connection, const rt_frame *frame) {
    if (!has_target(connection))
        return no_memory();
    connection->has_served = true;
    rt_connection_schedule(connection);
    unsigned calls = frame->flags & RT_FLAG_LAST;
    rt_status status = owe(connection->target, 1 + calls);
    if (status != RT_OK)
        return status;
    answer *read = queue_answer(connection->target, frame->count);
    if (!read)
        return no_memory();
    read->is_read = read->owes_data = true;
    read->calls_done = calls;
    read->frame = *frame;
    read->frame.spans = memcpy(read->spans, frame->spans, frame->count * sizeof(rt_span));
    return RT_OK;
}

static void put_data(rt_connection *connection, const rt_frame *read) {
    rt_memory *pinned = rt_target_pin(connection->target, &read->claim, false);
    /* Without spans there is no body, and its guard would be left on the next frame's. */
    if (pinned && read->count > 0)
        rt_body_add_spans(&connection->output->body, read);
    rt_output_put(connection,
                  &(rt_frame){.type = RT_FRAME_DATA, .payload = connection->output->body.bytes},
                  NULL);
    if (pinned)
        rt_memory_unpin(pinned);
}

static void put_ack(rt_connection *connection, unsigned calls, rt_refusal *refusal) {
    if (!refusal->cause) {
        rt_output_put(connection, &(rt_frame){.type = RT_FRAME_DONE, .word = calls}, NULL);
        return;
    }
    const rt_region *region = &refusal->region;
    rt_claim allowed = {{refusal->key[0], refusal->key[1]}, region->address, region->bytes};
    rt_output_put(connection,
                  &(rt_frame){.type = RT_FRAME_REFUSED,
                              .value = refusal->cause,
                              .word = region->access,
                              .claim = allowed},
                  NULL);
    refusal->cause = RT_NO_CAUSE;
}

/* A read's ack is formed only once its data has left, since until then it can still fail. */
bool rt_produce_answer(rt_connection *connection) {
    rt_target *target = connection->target;
    if (!target || rt_list_empty(&target->answers))
        return false;
    answer *next = RT_CONTAINER(target->answers.next, answer, node);
    if (next->owes_data) {
        put_data(connection, &next->frame);
        next->owes_data = false;
        target->answers_owed--;
    } else {
        put_ack(connection, next->calls_done, next->is_read ? &target->reading : &next->refusal);
        target->answers_owed -= next->calls_done;
        next->calls_done = 0;
    }
    if (next->calls_done == 0)
        free_answer(next);
    return true;
}

void rt_target_free(rt_connection *connection) {
    if (!connection->target)
        return;
    RT_EACH(node, &connection->target->answers) {
        free(RT_CONTAINER(node, answer, node));
    }
    free(connection->target);
    connection->target = NULL;
}
