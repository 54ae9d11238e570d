// A rank's handle, through which its group gets other members with no store.
#pragma once

#include "communicator.hpp"

#include <charconv>

namespace meshcomms {

class Membership {
public:
    // The ranks of a new communicator, in order.
    struct Members {
        std::vector<std::string> texts; // the library's
        std::vector<int64_t> global_ranks;
    };

    // It never changes, so it has the global rank of the first time that it is asked for.
    std::string text(int64_t global_rank) {
        require(!owner_.is_inherited(), "the group was inherited through fork; create a new one");
        std::lock_guard lock(mutex_);
        require(!is_closed_, "the group has been destroyed");
        if (!handle_) {
            mc_handle *made = nullptr;
            check(mc_handle_create(&made));
            handle_.reset(made, mc_handle_free);
            text_ = c10::str(PREFIX, global_rank, ":", mc_handle_text(made));
        }
        return text_;
    }

    // Refuses what can be refused before the old communicator is given up. Handles in no order are
    // ranked by their global ranks.
    Members admit(int64_t id, const std::vector<std::string> &handles, bool is_ordered,
                  const std::string &own) {
        std::vector<std::pair<int64_t, std::string>> parsed;
        for (const std::string &handle : handles)
            parsed.push_back(parse(handle, parsed.size()));
        const std::set<std::string> distinct(handles.begin(), handles.end());
        require(distinct.size() == handles.size(), "a handle is given twice");
        require(distinct.contains(own), "this rank's own handle is not among the handles");
        if (!is_ordered)
            std::ranges::sort(parsed);
        Members members;
        for (auto &[global_rank, text] : parsed) {
            members.global_ranks.push_back(global_rank);
            members.texts.push_back(std::move(text));
        }
        std::lock_guard lock(mutex_);
        require(!is_closed_, "the group has been destroyed");
        require(used_.insert(id).second, "uuid ", id, " has been used; pass a fresh one");
        is_aborted_ = false;
        return members;
    }

    // It ends early on `abort`, or if a signal handler raises.
    mc_comm *join(int64_t id, const Members &members, const mc_comm_options &options) {
        std::unique_lock lock(mutex_);
        const std::shared_ptr<mc_handle> handle = handle_;
        lock.unlock();
        require(handle != nullptr, "the group has been destroyed");
        std::vector<const char *> texts;
        for (const std::string &text : members.texts)
            texts.push_back(text.c_str());
        mc_comm *comm = nullptr;
        auto result = std::async(std::launch::async, [&] {
            check(mc_comm_create_from_handles(handle.get(), texts.data(), int(texts.size()), id,
                                              &options, &comm));
        });
        std::exception_ptr raised;
        while (!is_ready_within(result, SIGNAL_POLL_SECONDS)) {
            raised = raised ? raised : run_signal_handlers();
            if (raised || is_aborted_)
                mc_handle_abort(handle.get());
        }
        if (raised) {
            mc_comm_destroy(comm);
            std::rethrow_exception(raised);
        }
        result.get();
        return comm;
    }

    void abort() { is_aborted_ = true; }
    bool is_aborted() const { return is_aborted_; }
    bool is_closed() const { return is_closed_; }

    // Peers that still list this rank then fail at once.
    void close() {
        std::shared_ptr<mc_handle> last;
        std::lock_guard lock(mutex_);
        is_closed_ = is_aborted_ = true;
        last.swap(handle_);
    }

private:
    static constexpr std::string_view PREFIX = "meshcomms:";

    // An error does not show the handle, which is secret.
    static std::pair<int64_t, std::string> parse(const std::string &handle, size_t position) {
        int global_rank = -1;
        const char *end = handle.data() + handle.size(), *rest = end;
        if (handle.starts_with(PREFIX))
            rest = std::from_chars(handle.data() + PREFIX.size(), end, global_rank).ptr;
        require(global_rank >= 0 && end - rest > 1 && *rest == ':', "handle ", position,
                " is not from a meshcomms group's get_reconfigure_handle");
        return {global_rank, std::string(rest + 1, end)};
    }

    Owner owner_;
    std::mutex mutex_;
    std::shared_ptr<mc_handle> handle_;
    std::string text_;
    std::set<int64_t> used_;
    std::atomic<bool> is_aborted_{false}, is_closed_{false};
};

} // namespace meshcomms
