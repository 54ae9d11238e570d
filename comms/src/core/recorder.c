#include "core/recorder.h"

uint64_t mc_span_bytes(const mc_span *spans, int ranks) {
    uint64_t bytes = 0;
    for (int rank = 0; rank < ranks; rank++)
        bytes += spans[rank].bytes;
    return bytes;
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
    return mc_shape_of(signature->kind).reduces ? (int)mc_signature_op(signature) : -1;
}
