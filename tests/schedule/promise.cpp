#include "promise.hpp"

namespace schedule {

Promise::Promise(const Call &call, Terms &terms)
    : call_(call), terms_(terms), reduces_(call.reduces()), per_peer_(call.is_per_peer()),
      result_(reduces_ ? reduce_all() : input_of(0)) {}

// Where data only moves, the position tells the sources apart, so that their runs can join.
Term Promise::input_of(int rank) const {
    return terms_.make(Operation::Input, reduces_ ? rank : 0);
}

uint64_t Promise::position_of(int source, int reader) const {
    uint64_t block = reduces_ ? 0 : source;
    if (per_peer_)
        block = block * call_.ranks() + reader;
    return call_.is_variable() ? block << 34 : block * call_.bytes;
}

Term Promise::reduce_host(int host) const {
    int members = mc_topology_count(call_.placement.topology(), host);
    Term sum = 0;
    for (int local = 0; local < members; local++) {
        Term term = input_of(mc_topology_member(call_.placement.topology(), host, local));
        if (call_.growth)
            term = terms_.make(Operation::Convert, term);
        sum = local ? terms_.make(Operation::Accumulate, sum, term) : term;
    }
    return members > 1 ? terms_.make(Operation::Round, sum) : sum;
}

Term Promise::reduce_all() const {
    std::vector<Term> values;
    for (int host = 0; host < call_.placement->hosts; host++)
        values.push_back(reduce_host(host));
    auto combine_with_next = [&](size_t i) {
        values[i] = terms_.make(Operation::Combine, values[i], values[i + 1]);
        values.erase(values.begin() + static_cast<ptrdiff_t>(i) + 1);
    };
    for (size_t i = 0; __builtin_popcountl(values.size()) > 1; i++)
        combine_with_next(i);
    while (values.size() > 1) {
        for (size_t i = 0; i < values.size(); i++)
            combine_with_next(i);
    }
    return call_.growth ? terms_.make(Operation::Finish, values[0]) : values[0];
}

void Promise::fill_inputs(const mc_task &task, Buffers &buffers) const {
    if (!call_.is_source(task.rank))
        return;
    Term term = input_of(task.rank);
    if (!task.in.spans)
        buffers.fill_input({0, task.in.extent}, term, position_of(task.rank, 0));
    for (int reader = 0; task.in.spans && reader < call_.ranks(); reader++)
        buffers.fill_input(task.in.spans[reader], term, position_of(task.rank, reader));
}

void Promise::check_outputs(const mc_task &task, const Buffers &buffers) const {
    if (!call_.is_reader(task.rank))
        return;
    bool collects = call_.collects();
    Value value;
    for (int block = 0; block < (collects ? call_.ranks() : 1); block++) {
        mc_span span = mc_block(&task.out, block);
        buffers.read({MC_OUT, span.offset}, span.bytes, value);
        Run promised{result_, position_of(collects ? block : call_.root, task.rank), span.bytes};
        buffers.require(span.bytes == 0 || value[0] == promised, Fault::WrongResult,
                        "ends with a block that is not the one promised");
    }
}

} // namespace schedule
