// What comms.h says that each rank's output holds. It shares nothing with the algorithms.
#pragma once

#include "buffers.hpp"

namespace schedule {

class Promise {
public:
    Promise(const Call &call, Terms &terms);

    void fill_inputs(const mc_task &task, Buffers &buffers) const;
    void check_outputs(const mc_task &task, const Buffers &buffers) const;

private:
    Term input_of(int rank) const;
    uint64_t position_of(int source, int reader) const;
    Term reduce_host(int host) const;
    Term reduce_all() const;

    const Call &call_;
    Terms &terms_;
    bool reduces_, per_peer_;
    Term result_;
};

} // namespace schedule
