#include "signature.h"

#include <inttypes.h>

const char *mc_kind_name(mc_kind kind) {
    return mc_shape_of(kind).name;
}

bool mc_signature_equal(const mc_signature *a, const mc_signature *b) {
    return a->kind == b->kind && a->count == b->count && a->type == b->type && a->op == b->op &&
           a->root == b->root;
}

const char *mc_signature_field(const mc_signature *a, const mc_signature *b) {
    if (mc_kind_is_coalesced(a->kind) && mc_kind_is_coalesced(b->kind))
        return "list of calls";
    if (a->kind != b->kind)
        return "collective";
    if (mc_is_on_device(a) != mc_is_on_device(b))
        return "memory kind";
    if (a->type != b->type)
        return "type";
    if (a->count != b->count || (mc_kind_shares_counts(a->kind) && a->root != b->root))
        return "count";
    return a->op != b->op ? "operator" : "root";
}

mc_strbuf mc_signature_difference(const mc_signature *signature, const mc_signature *other) {
    if (mc_kind_is_coalesced(signature->kind) && mc_kind_is_coalesced(other->kind))
        return mc_format("passed calls whose counts total %" PRIu64 " (checksum %08x)",
                         signature->count, (unsigned)signature->root);
    if (signature->kind != other->kind)
        return mc_format("called %s", mc_kind_name(signature->kind));
    if (mc_is_on_device(signature) != mc_is_on_device(other))
        return mc_format("passed %s memory", mc_is_on_device(signature) ? "device" : "host");
    mc_strbuf str = mc_format("passed");
    if (signature->root != other->root && mc_kind_shares_counts(signature->kind))
        return mc_format("passed counts that total %" PRIu64 " (checksum %08x)", signature->count,
                         (unsigned)signature->root);
    if (signature->count != other->count)
        str = mc_format("passed %" PRIu64, signature->count);
    if (signature->count != other->count || signature->type != other->type)
        str = mc_format("%s %s elements", str.text, mc_type_name(signature->type));
    if (signature->op != other->op)
        str = mc_format("%s operator %s", str.text, mc_op_name(mc_signature_op(signature)));
    if (signature->root != other->root)
        str = mc_format("%s root %d", str.text, signature->root);
    return str;
}
