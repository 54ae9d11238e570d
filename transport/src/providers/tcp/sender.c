/* An endpoint's messages: cut into frames, as far as its credit reaches. */
#include "tcp.h"

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

bool rt_tcp_produce_message(tcp_link *link) {
    tcp_endpoint *endpoint = link->endpoint;
    if (!endpoint || rt_list_empty(&endpoint->sends))
        return false;
    rt_request *request = RT_CONTAINER(endpoint->sends.next, rt_request, queue);
    uint64_t *spent = &endpoint->spent[RT_KIND_MESSAGE];
    uint64_t credit = endpoint->credit[RT_KIND_MESSAGE] - *spent;
    uint64_t left = request->view.bytes - request->cursor.moved;
    uint64_t cost = request->begun ? 0 : TCP_MESSAGE_COST;
    /* Avoids tiny frames. A small message that must wait has not begun, so its timeout is
     * harmless. */
    if (credit < cost + least(left, TCP_MESSAGE_WINDOW / 4))
        return false;

    tcp_frame frame = {.type = request->begun ? TCP_MORE : TCP_MESSAGE,
                       .word = request->view.bytes,
                       .payload = least(least(left, credit - cost), TCP_MAX_PAYLOAD)};
    if (frame.payload > 0)
        tcp_body_add(&link->output->body, (char *)request->view.data + request->cursor.moved,
                     frame.payload);
    link->output->owner = request;
    rt_tcp_put(link, &frame);
    *spent += cost + frame.payload;
    request->begun = true;
    request->cursor.moved += frame.payload;
    if (frame.payload == left) {
        rt_list_remove(&request->queue);
        rt_list_append(&endpoint->leaving_sends, &request->queue);
    } else {
        rt_request_wake(request);
    }
    return true;
}

void rt_tcp_complete_sends(tcp_link *link) {
    if (!link->endpoint)
        return;
    RT_EACH(node, &link->endpoint->leaving_sends) {
        link->output->messages_end = link->output->bytes_sent;
        rt_complete(RT_CONTAINER(node, rt_request, queue), RT_OK);
    }
}
