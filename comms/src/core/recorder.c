#include "core/recorder.h"

#include "api/calls/describe.h"

uint64_t mc_span_bytes(const mc_span *spans, int ranks) {
    uint64_t bytes = 0;
    for (int rank = 0; rank < ranks; rank++)
        bytes += spans[rank].bytes;
    return bytes;
}

void mc_entry_for_messages(mc_entry *entry, const mc_message *messages, size_t count) {
    uint64_t all = 0, sent = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = mc_message_bytes(&messages[i]);
        all += bytes;
        sent += messages[i].direction == MC_SEND ? bytes : 0;
    }
    *entry = (mc_entry){.signature = {.count = count, .kind = MC_KIND_BATCH, .root = -1},
                        .input_bytes = sent,
                        .output_bytes = all - sent,
                        .tag = -1};
    if (count != 1)
        return;
    uint8_t kind = messages->direction == MC_SEND ? MC_KIND_SEND : MC_KIND_RECV;
    if (mc_is_signal_tag(messages->tag))
        kind = MC_KIND_WAIT_SIGNAL;
    else if (messages->tag != MC_RESHARD_TAG)
        entry->tag = messages->tag;
    entry->signature =
        (mc_signature){messages->count, kind, (uint8_t)messages->type, 0, messages->peer};
}

void mc_entry_for_transfer(mc_entry *entry, const mc_transfer *transfer) {
    static const uint8_t kinds[] = {[MC_TRANSFER_PUT] = MC_KIND_PUT,
                                    [MC_TRANSFER_GET] = MC_KIND_GET,
                                    [MC_TRANSFER_SIGNAL] = MC_KIND_SIGNAL};
    *entry =
        (mc_entry){.signature = {transfer->bytes >> mc_types[transfer->type].size_log2,
                                 kinds[transfer->kind], (uint8_t)transfer->type, 0, transfer->peer},
                   .input_bytes = transfer->kind == MC_TRANSFER_PUT ? transfer->bytes : 0,
                   .output_bytes = transfer->kind == MC_TRANSFER_GET ? transfer->bytes : 0,
                   .tag = -1};
}

const char *mc_function_of(const mc_signature *signature) {
    static const char *const names[] = {"send", "recv",   "batch",      "put",
                                        "get",  "signal", "wait_signal"};
    unsigned index = signature->kind - (unsigned)MC_KIND_SEND;
    return index < sizeof names / sizeof *names ? names[index] : mc_kind_name(signature->kind);
}

int mc_peer_of(const mc_signature *signature) {
    mc_shape shape = mc_shape_of(signature->kind);
    bool has_peer = signature->kind >= MC_KIND_SEND || shape.from_root || shape.to_root;
    return has_peer ? signature->root : -1;
}

int mc_op_of(const mc_signature *signature) {
    return mc_shape_of(signature->kind).folds ? (int)mc_signature_op(signature) : -1;
}
