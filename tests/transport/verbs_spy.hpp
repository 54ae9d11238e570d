// Records what the verbs provider asks of libibverbs, and plays NICs that Soft-RoCE is not.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <utility>
#include <vector>

struct Call {
    enum Kind {
        Register,
        CreateSharedReceives,
        Create,
        Destroy,
        Post,
        Completion,
        LastWqe,
        LookupTimeout,
        ConnectTimeout
    } kind;
    std::pair<void *, uint32_t> queue_pair{}; // its NIC's context, and its number
    unsigned flags = 0;
    uint64_t id = 0;
    ibv_wr_opcode opcode{};
    size_t bytes = 0;
    bool ends_post = false;
};

// It must outlive every transport and registration, and be set up before the first.
struct Spy {
    Spy();
    Spy(const Spy &) = delete;
    ~Spy();
    std::vector<Call> calls() const;
    size_t count(Call::Kind kind) const;

    bool has_shared_receives = true;
    bool is_hardware = false;
    bool raises_last_wqe = false; // only once the provider has looked for it several times
    bool refuses_own_gid = false;
    bool blames_oldest = false;    // as an E810 does: an error is for the first op not yet reported
    size_t refused_read_bytes = 0; // a read of this length gets a key that the NIC refuses
    std::atomic<unsigned> fails_one_post_in{0}; // whose queue pair then goes to the error state
};
