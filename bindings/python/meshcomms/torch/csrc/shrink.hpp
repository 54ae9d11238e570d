// The survivors of a failure, as a new communicator.
#pragma once

#include "communicator.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace meshcomms {

// With a negative timeout, the group keeps its own.
struct ShrinkOptions : c10d::Backend::Options {
    ShrinkOptions(size_t quorum, int64_t milliseconds)
        : Options("meshcomms", std::chrono::milliseconds(milliseconds)), quorum(quorum) {}

    size_t quorum;
};

// The library leaves out any rank that has failed, but torch numbers the new group by the caller's
// list. A list that is too short is therefore an error, and the survivors are kept for a second
// try.
class Survivors {
public:
    // `excluded` are ranks of `parent`.
    std::shared_ptr<Communicator> without(const Communicator &parent,
                                          const std::vector<int> &excluded,
                                          const mc_comm_options &options) {
        std::lock_guard lock(mutex_);
        if (!child_)
            shrink(parent, excluded, options);
        std::vector<bool> is_member(parent.size);
        std::vector<int64_t> global_ranks;
        for (int rank = 0; rank < mc_size(child_.get()); rank++) {
            int old_rank = mc_parent_rank(child_.get(), rank);
            is_member[old_rank] = true;
            if (!parent.global_ranks.empty())
                global_ranks.push_back(parent.global_ranks[old_rank]);
        }
        require_same_members(parent, excluded, is_member);
        return Communicator::adopt(child_.release(), std::move(global_ranks));
    }

    void forget() {
        std::lock_guard lock(mutex_);
        child_.reset();
    }

private:
    void shrink(const Communicator &parent, const std::vector<int> &excluded,
                const mc_comm_options &options) {
        parent.call_on_thread([&](mc_comm *comm) {
            mc_comm *child = nullptr;
            mc_status status =
                mc_comm_shrink(comm, excluded.data(), excluded.size(), &options, &child);
            child_.reset(child);
            return status;
        });
    }

    static void require_same_members(const Communicator &parent, const std::vector<int> &excluded,
                                     const std::vector<bool> &is_member) {
        std::vector<bool> is_expected(parent.size, true);
        for (int rank : excluded)
            is_expected[rank] = false;
        if (is_expected == is_member)
            return;
        std::vector<int> left_out;
        for (int rank = 0; rank < parent.size; rank++)
            if (!is_member[rank])
                left_out.push_back(rank);
        throw Failure(MC_PEER_FAILED,
                      c10::str("shrink_group on \"", parent.name,
                               "\": the survivors have left out [", c10::Join(", ", left_out),
                               "], not [", c10::Join(", ", excluded),
                               "]; call it again with their list, which is this error's culprits"),
                      left_out);
    }

    std::mutex mutex_;
    std::unique_ptr<mc_comm, decltype(&mc_comm_destroy)> child_{nullptr, mc_comm_destroy};
};

} // namespace meshcomms
