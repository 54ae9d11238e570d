// NCCL: communicators, groups, collectives and windows, with the rules of its documentation.
#include "fabric.hpp"

#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

namespace standin {

struct Comm : Fabric {
    using Fabric::Fabric;
    std::string id;
    bool blocking = true;
    std::atomic<bool> busy{false}, in_call{false}, revoked{false};
    std::atomic<bool> revoking{false}, has_lowered_flag{false};
    std::atomic<int> captured{0};                               // launches that graphs hold
    std::map<int, std::pair<ncclDataType_t, uint64_t>> factors; // of the pre-multiplied sums
    std::atomic<size_t> bytes_sent{0};
    std::shared_ptr<Sequence> sequence = std::make_shared<Sequence>();
    std::map<std::pair<int, Channel>, bool> connected;
    std::map<uint64_t, Window> registered; // under `mutex`
    uint64_t windows_made = 0, children = 0, registrations = 0;
    std::unique_ptr<Resource> counted = std::make_unique<Resource>();

    bool shares_with_split = false, shares_with_shrink = false, has_shrunk = false;
    std::atomic<bool> is_making_child{false};
    // Under `mutex`.
    std::vector<std::weak_ptr<Comm>> same_flag; // relatives that share its resources
    std::shared_ptr<Comm> child;                // that is being made, or has failed

    void stop() {
        Lock lock(mutex);
        std::vector<std::weak_ptr<Comm>> others = same_flag;
        others.emplace_back(child);
        if (child && child->is_freed)
            misuse("a parent was aborted after its failed child had been freed");
        lock.unlock();
        Fabric::stop();
        for (const auto &other : others)
            if (auto relative = other.lock())
                relative->Fabric::stop();
    }
    void close() {
        if (is_making_child)
            misuse("a communicator was freed while a child was being made from it");
        is_freed = true;
        Fabric::close();
    }

private:
    std::atomic<bool> is_freed{false};
};
using CommPointer = std::shared_ptr<Comm>;

enum Function : uint32_t {
    all_reduce,
    reduce,
    reduce_scatter,
    broadcast,
    all_gather,
    all_to_all,
    gather,
    scatter,
    send,
    recv,
    put,
    wait_signal
};

struct Operation {
    const char *name;
    Function function;
    const char *from;
    char *to;
    size_t count;
    ncclDataType_t datatype;
    ncclRedOp_t op;
    int peer; // or the root
    uint64_t window = 0, offset = 0;
    CommPointer comm{};
    std::shared_ptr<Stream> stream{};
    bool is_per_thread = false, is_captured = false;
    std::optional<uint64_t> factor{};

    Channel signals() const { return is_captured ? graph_signal_channel : signal_channel; }
    size_t bytes() const { return count * standin_size_of(datatype); }
    bool is_root() const { return comm->rank == peer; }
    bool is_collective() const { return function < send; }

    // The blocks of `count` in each buffer.
    size_t inputs() const {
        if (function == recv || function == wait_signal ||
            ((function == broadcast || function == scatter) && !is_root()))
            return 0;
        return function == reduce_scatter || function == all_to_all || function == scatter
                   ? comm->size
                   : 1;
    }
    size_t outputs() const {
        if (function == send || function >= put ||
            ((function == reduce || function == gather) && !is_root()))
            return 0;
        return function == all_gather || function == all_to_all || function == gather ? comm->size
                                                                                      : 1;
    }

    Header header(Channel channel) const {
        return {channel, function, uint32_t(datatype), uint32_t(op), uint64_t(peer), count};
    }
};

struct Group {
    int depth = 0;
    ncclResult_t result = ncclSuccess;
    std::vector<Operation> operations;
    std::vector<std::function<ncclResult_t()>> creations;
};

static thread_local Group group;
static std::mutex &comms_mutex = *new std::mutex;
static auto &comms = *new std::map<ncclComm_t, CommPointer>;
static auto &counts = *new std::map<std::string, long>;
static ncclConfig_t latest_config;
static void (*in_child_creation)();

// A thread that polls takes the lock all the time.
[[maybe_unused]] static const int survives_forks = pthread_atfork(
    [] { comms_mutex.lock(); }, [] { comms_mutex.unlock(); }, [] { comms_mutex.unlock(); });

#define REFUSE(result, ...) (misuse(__VA_ARGS__), result)

static CommPointer find_comm(const char *function, ncclComm_t handle) {
    Lock lock(comms_mutex);
    auto found = comms.find(handle);
    return found != comms.end()
               ? found->second
               : REFUSE(CommPointer(), "%s was given a communicator that is gone", function);
}

static ncclResult_t readiness(const char *function, const CommPointer &comm) {
    if (!comm)
        return ncclInvalidArgument;
    if (comm->busy)
        return REFUSE(ncclInvalidArgument, "%s came while a call was in progress", function);
    return comm->revoked ? ncclInvalidUsage : comm->error.load();
}

#define ENTER_COMM(handle)                                                                         \
    if (must_fail(__func__))                                                                       \
        return ncclSystemError;                                                                    \
    CommPointer comm = find_comm(__func__, handle);                                                \
    if (ncclResult_t unready = readiness(__func__, comm))                                          \
    return unready

// ---- On the stream ----

// Sends all that an operation will, so that nothing in a group waits for its neighbour.
static void start(const Operation &call, const char *from) {
    Comm &comm = *call.comm;
    size_t bytes = call.bytes(), others = comm.size - 1;
    if (call.function == send || call.function == put) {
        Header header = call.header(call.function == put ? call.signals() : data_channel);
        if (call.function == put)
            std::tie(header.root, header.count) = std::tie(call.window, call.offset);
        header.bytes = bytes;
        comm.bytes_sent += call.peer == comm.rank ? 0 : bytes;
        comm.send(call.peer, header, from);
    } else if (call.is_collective()) {
        bool to_root = call.function == reduce || call.function == gather;
        std::vector<char> scaled;
        if (call.factor) {
            scaled.assign(from, from + call.inputs() * bytes);
            standin_scale(scaled.data(), call.inputs() * call.count, call.datatype, *call.factor);
            from = scaled.data();
        }
        for (int peer = 0; peer < comm.size; peer++) {
            Header header = call.header(collective_channel);
            header.bytes = call.inputs() && (!to_root || peer == call.peer) ? bytes : 0;
            comm.send(peer, header, call.inputs() > 1 ? from + peer * bytes : from);
        }
        comm.bytes_sent += call.function == all_reduce  ? 2 * others * bytes / comm.size
                           : call.function == broadcast ? bytes * (others > 0)
                           : to_root                    ? bytes * !call.is_root()
                                                        : others * bytes * (call.inputs() > 0);
    }
}

static bool matches(const Operation &call, int peer, const Header &theirs) {
    Header ours = call.header(theirs.channel);
    if (theirs.datatype == ours.datatype && theirs.count == ours.count &&
        (call.function == recv ||
         (theirs.function == ours.function && theirs.op == ours.op && theirs.root == ours.root)))
        return true;
    misuse("%s of %zu elements on rank %d does not match rank %d's call of %zu", call.name,
           call.count, call.comm->rank, peer, size_t(theirs.count));
    call.comm->fail_and_hang(ncclInvalidUsage);
    return false;
}

// One rank's scaling kernel gives each of its blocks a share that is rounded down.
static size_t elements_written(const Operation &call) {
    if (call.comm->size > 1 || standin_version >= 22907 || (call.op != ncclAvg && !call.factor))
        return call.count;
    size_t blocks = std::min<size_t>(32, (call.bytes() + 16383) / 16384);
    size_t pack = 16 / standin_size_of(call.datatype);
    return std::min(call.count, (call.count / blocks + pack - 1) / pack * pack * blocks);
}

static void finish(const Operation &call, char *to) {
    Comm &comm = *call.comm;
    Message message;
    if (call.function == wait_signal) {
        for (uint64_t left = call.offset; left > 0; left--)
            while (!comm.receive(call.peer, call.signals(), message))
                pause();
    } else if (call.function == recv) {
        if (!comm.receive(call.peer, data_channel, message) ||
            !matches(call, call.peer, message.header))
            return;
        std::copy(message.data.begin(), message.data.end(), to);
        comm.send(call.peer, {receipt_channel}, nullptr);
    } else if (call.is_collective()) {
        std::vector<char> all;
        for (int peer = 0; peer < comm.size; peer++) {
            if (!comm.receive(peer, collective_channel, message) ||
                !matches(call, peer, message.header))
                return;
            all.insert(all.end(), message.data.begin(), message.data.end());
        }
        if (call.function > reduce_scatter)
            std::copy(all.begin(), all.end(), to);
        else if (call.outputs())
            standin_reduce(to, all.data(), comm.size, elements_written(call), call.datatype,
                           call.op);
    }
}

static void execute(const std::vector<Operation> &calls) {
    std::vector<char *> outputs;
    for (const Operation &call : calls) {
        while (call.is_captured && call.comm->has_lowered_flag)
            usleep(1000);
        size_t in = call.inputs() * call.bytes(), out = call.outputs() * call.bytes();
        char *from = in ? backing(call.from, in, call.comm->device) : nullptr;
        outputs.push_back(out ? backing(call.to, out, call.comm->device) : nullptr);
        if ((in && !from) || (out && !outputs.back()))
            return fault(call.name);
        if (!call.comm->stopped)
            start(call, from);
    }
    for (size_t i = 0; i < calls.size(); i++)
        finish(calls[i], outputs[i]);
    Message receipt;
    for (const Operation &call : calls)
        if (call.function == send)
            call.comm->receive(call.peer, receipt_channel, receipt);
}

// ---- On the host ----

static bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
    return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static ncclResult_t check(const Operation &call) {
    const Comm &comm = *call.comm;
    size_t size = standin_size_of(call.datatype);
    if (size == 0 || unsigned(call.op) > ncclAvg || call.peer < 0 || call.peer >= comm.size)
        return REFUSE(ncclInvalidArgument, "%s has a bad type, operator or rank", call.name);
    if (!call.stream)
        return REFUSE(ncclUnhandledCudaError, "%s is on another device's stream", call.name);
    size_t in = call.inputs() * call.bytes(), out = call.outputs() * call.bytes();
    if ((in && (!backing(call.from, in, comm.device) || uintptr_t(call.from) % size)) ||
        (out && (!backing(call.to, out, comm.device) || uintptr_t(call.to) % size)))
        return REFUSE(ncclInvalidArgument, "%s has a buffer that is not aligned device memory",
                      call.name);
    size_t own = comm.rank * call.bytes();
    if (overlap(call.from, in, call.to, out) &&
        (call.function == all_to_all ||
         call.from + (in > out ? own : 0) != call.to + (out > in ? own : 0)))
        return REFUSE(ncclInvalidArgument, "%s has buffers that overlap, but not in place",
                      call.name);
    return ncclSuccess;
}

static ncclResult_t check_together(const std::vector<Operation> &calls) {
    int to_self = 0;
    for (const Operation &a : calls) {
        to_self += a.is_root() * ((a.function == send) - (a.function == recv));
        for (const Operation &b : calls) {
            size_t written = a.outputs() * a.bytes();
            bool stays = a.function == recv && b.function == send && a.is_root() && b.is_root() &&
                         a.to == b.from;
            if (&a != &b && !stays &&
                (overlap(a.to, written, b.from, b.inputs() * b.bytes()) ||
                 overlap(a.to, written, b.to, b.outputs() * b.bytes())))
                return REFUSE(ncclInvalidUsage, "%s writes what %s uses, in one group", a.name,
                              b.name);
        }
    }
    return to_self ? REFUSE(ncclInvalidUsage, "a group's sends to itself lack their receives")
                   : ncclSuccess;
}

// NCCL connects on first use, and waits on the host until the peer does too.
static ncclResult_t connect(const std::vector<Operation> &calls) {
    std::vector<std::tuple<Comm *, int, Channel>> awaited;
    for (const Operation &call : calls) {
        Channel ours = call.function == send   ? ready_to_send
                       : call.function == recv ? ready_to_receive
                       : call.function >= put  ? ready_for_one_sided
                                               : ready_for_collectives;
        Channel theirs = ours >= ready_for_collectives ? ours
                         : ours == ready_to_send       ? ready_to_receive
                                                       : ready_to_send;
        for (int peer = 0; peer < call.comm->size; peer++) {
            if ((ours >= ready_for_collectives || peer == call.peer) &&
                call.comm->connected.emplace(std::pair(peer, ours), true).second) {
                call.comm->send(peer, {ours}, nullptr);
                awaited.emplace_back(call.comm.get(), peer, theirs);
            }
        }
    }
    Message ready;
    for (auto [comm, peer, channel] : awaited)
        if (!comm->receive(peer, channel, ready))
            return comm->stopped ? ncclInternalError : comm->error.load();
    return ncclSuccess;
}

template <class Type>
static void add_once(std::vector<Type> &all, const Type &one) {
    if (std::find(all.begin(), all.end(), one) == all.end())
        all.push_back(one);
}

// One launch on each device.
static ncclResult_t enqueue(const std::vector<Operation> &calls) {
    if (ncclResult_t result = connect(calls))
        return result;
    std::vector<int> devices;
    for (const Operation &call : calls)
        add_once(devices, call.comm->device);
    for (int device : devices) {
        auto own = std::make_shared<std::vector<Operation>>();
        std::vector<std::shared_ptr<Stream>> streams;
        Work work{[own] { execute(*own); }, {}};
        for (const Operation &call : calls) {
            if (call.comm->device != device)
                continue;
            add_once(streams,
                     call.is_per_thread ? stream_on(device, cudaStreamPerThread) : call.stream);
            add_once(work.sequences, call.comm->sequence);
            own->push_back(call);
            own->back().stream = nullptr;
            if (call.is_captured) {
                call.comm->captured++;
                std::shared_ptr<void> held(nullptr,
                                           [comm = call.comm](void *) { comm->captured--; });
                work.run = [run = work.run, held] { run(); };
            }
            Lock lock(comms_mutex);
            counts[call.name]++;
            counts["launch"] += own->size() == 1;
        }
        if (launch(streams, std::move(work)) != cudaSuccess)
            return ncclUnhandledCudaError;
    }
    return ncclSuccess;
}

// Runs a call of these communicators: here if they block, and otherwise in the background.
static ncclResult_t run(const std::vector<CommPointer> &users, std::function<ncclResult_t()> job) {
    bool blocking = users[0]->blocking;
    for (const CommPointer &comm : users)
        if ((blocking ? comm->in_call : comm->busy).exchange(true))
            return REFUSE(ncclInvalidUsage, "two threads used one communicator at once");
    auto whole = [users, job = std::move(job)] {
        ncclResult_t result = job();
        for (const CommPointer &comm : users) {
            if (result != ncclSuccess && !comm->blocking)
                comm->error = result;
            comm->busy = comm->in_call = false;
        }
        return result;
    };
    if (blocking)
        return whole();
    std::thread(whole).detach();
    return ncclInProgress;
}

static ncclResult_t end_group() {
    if (--group.depth > 0)
        return ncclSuccess;
    Group ended = std::move(group);
    group = {};
    if (!ended.creations.empty() && !ended.operations.empty())
        return REFUSE(ncclInvalidUsage, "a group both creates and communicates");
    std::vector<std::thread> threads;
    std::atomic<ncclResult_t> result{ended.result};
    for (auto &creation : ended.creations)
        threads.emplace_back([&] {
            if (ncclResult_t own = creation())
                result = own;
        });
    for (std::thread &thread : threads)
        thread.join();
    if (result != ncclSuccess || ended.operations.empty())
        return result;
    if (ncclResult_t refusal = check_together(ended.operations))
        return refusal;
    std::vector<CommPointer> users;
    for (const Operation &call : ended.operations)
        add_once(users, call.comm);
    return run(users, [calls = std::move(ended.operations)] { return enqueue(calls); });
}

// A failure spoils the whole group.
static ncclResult_t add(Operation call, ncclComm_t handle, cudaStream_t stream,
                        ncclResult_t result = ncclSuccess) {
    group.depth++;
    if (must_fail(call.name))
        result = ncclSystemError;
    if (result == ncclSuccess)
        result = readiness(call.name, call.comm = find_comm(call.name, handle));
    if (result == ncclSuccess) {
        call.stream = stream_on(call.comm->device, stream);
        call.is_per_thread = stream == cudaStreamPerThread;
        call.is_captured = call.stream && is_capturing(*call.stream);
        auto found = call.comm->factors.find(call.op);
        if (found != call.comm->factors.end() && found->second.first == call.datatype) {
            call.factor = found->second.second;
            call.op = ncclSum;
        }
        result = check(call);
    }
    if (result != ncclSuccess)
        group.result = result;
    else if (call.count > 0 || !call.is_collective())
        group.operations.push_back(std::move(call));
    ncclResult_t ended = end_group();
    return result != ncclSuccess ? result : ended;
}

static ncclResult_t meet(Comm &comm) {
    if (!comm.join(comm.id))
        return ncclSystemError;
    const char *host = getenv("NCCL_HOSTID");
    std::string place = std::to_string(comm.device) + (host ? host : "");
    std::vector<Message> places = comm.all_gather(place.data(), place.size());
    bool may_share = standin_version >= 23003 && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0);
    for (size_t a = 0; a < places.size() && !may_share; a++)
        for (size_t b = 0; b < a; b++)
            if (places[a].data == places[b].data)
                return REFUSE(ncclInvalidUsage, "ranks %zu and %zu share a GPU", b, a);
    return places.empty() ? ncclRemoteError : ncclSuccess;
}

static void link_child(const CommPointer &parent, const CommPointer &child) {
    Lock lock(parent->mutex);
    parent->child = child;
    lock.unlock();
    if (child && parent->stopped && !parent->has_lowered_flag)
        child->stop();
}

// A child that fails is handed out all the same.
static ncclResult_t create(ncclComm_t *handle, const std::string &id, int rank, int size,
                           int device, const ncclConfig_t *config,
                           const CommPointer &parent = nullptr, bool shares = false) {
    static uintptr_t last = 0;
    auto comm = std::make_shared<Comm>(rank, size, device);
    comm->id = id;
    comm->blocking = config ? config->blocking != 0 : !parent || parent->blocking;
    comm->shares_with_split =
        setting("NCCL_COMM_SPLIT_SHARE_RESOURCES", config && config->splitShare == 1);
    comm->shares_with_shrink =
        setting("NCCL_COMM_SHRINK_SHARE_RESOURCES", config && config->shrinkShare == 1);
    if (shares && !parent->revoked) {
        comm->same_flag.emplace_back(parent);
        Lock lock(parent->mutex);
        parent->same_flag.emplace_back(comm);
    }
    if (parent)
        link_child(parent, comm);
    Lock lock(comms_mutex);
    if (config)
        latest_config = *config;
    comms[ *handle = reinterpret_cast<ncclComm_t>(last += 16)] = comm;
    lock.unlock();
    group.depth++;
    group.creations.emplace_back([comm, handle, parent] {
        ncclResult_t result = run({comm}, [comm] { return meet(*comm); });
        bool has_failed = result != ncclSuccess && result != ncclInProgress;
        if (parent && !has_failed)
            link_child(parent, nullptr);
        if (!parent && has_failed) {
            Lock again(comms_mutex);
            comms.erase(*handle);
            *handle = nullptr;
        }
        return result;
    });
    return end_group();
}

static ncclResult_t end_comm(const char *function, ncclComm_t handle, bool aborts) {
    bool fails = must_fail(function);
    CommPointer comm = handle ? find_comm(function, handle) : nullptr;
    if (!comm)
        return handle ? ncclInvalidArgument : ncclSuccess;
    if (!aborts && (comm->busy || comm->error != ncclSuccess))
        return REFUSE(ncclInvalidArgument, "a communicator that is busy or broken was destroyed");
    if (comm->revoking)
        misuse("%s came while a revoke was in progress", function);
    if (comm->revoked && comm->captured)
        misuse("%s freed a revoked communicator that a graph still uses", function);
    comm->has_lowered_flag = false;
    if (aborts)
        comm->stop();
    while (comm->busy || (comm->captured && !comm->revoked))
        usleep(100);
    drain(*comm->sequence);
    if (!comm->factors.empty() && !aborts)
        misuse("an operator was not destroyed");
    comm->close();
    {
        Lock own(comm->mutex);
        comm->windows.clear();
        comm->registered.clear();
        comm->child = nullptr;
    }
    comm->counted = nullptr;
    Lock lock(comms_mutex);
    comms.erase(handle);
    return fails ? ncclSystemError : ncclSuccess;
}

void tally(const char *name) {
    Lock lock(comms_mutex);
    counts[name]++;
}

// A revoked communicator can be a parent, but not one with an error.
static ncclResult_t be_parent(const char *function, ncclComm_t handle,
                              const std::function<ncclResult_t(const CommPointer &)> &make_child) {
    if (must_fail(function))
        return ncclSystemError;
    CommPointer comm = find_comm(function, handle);
    if (!comm || comm->busy || comm->revoking || comm->in_call)
        return REFUSE(ncclInvalidArgument, "%s came while a call was in progress", function);
    if (comm->error != ncclSuccess)
        return comm->error;
    if (!has_ended(*comm->sequence))
        misuse("%s may deadlock, since the parent has calls outstanding", function);
    tally(function);
    comm->is_making_child = true;
    if (in_child_creation)
        in_child_creation();
    ncclResult_t result = make_child(comm);
    comm->is_making_child = false;
    return result;
}

// Among all the parent's ranks. NCCL's revoke leaves its sockets alone, but here it ends the
// fabric.
static std::vector<Message> gather_for_split(const CommPointer &parent, const std::string &id,
                                             const void *data, size_t bytes) {
    if (!parent->revoked)
        return parent->all_gather(data, bytes);
    auto sockets = std::make_shared<Comm>(parent->rank, parent->size, parent->device);
    link_child(parent, sockets);
    std::vector<Message> all;
    if (sockets->join(id))
        all = sockets->all_gather(data, bytes);
    link_child(parent, nullptr);
    return all;
}

} // namespace standin

using namespace standin;

void standin_break(ncclComm_t handle, ncclResult_t error) {
    if (CommPointer comm = find_comm(__func__, handle))
        comm->error = error;
}

long standin_count(const char *name) {
    Lock lock(comms_mutex);
    return counts[name];
}

void standin_in_child_creation(void (*function)(void)) {
    in_child_creation = function;
}

int standin_registered(const void *address) {
    Lock lock(comms_mutex);
    int ways = 0;
    for (const auto &[handle, comm] : comms) {
        Lock inner(comm->mutex);
        for (const auto *all : {&comm->registered, &comm->windows})
            for (const auto &[number, one] : *all)
                if (address >= one.address && address < one.address + one.bytes)
                    ways |= all == &comm->windows ? 2 : 1;
    }
    return ways;
}

ncclConfig_t standin_config() {
    Lock lock(comms_mutex);
    return latest_config;
}

size_t standin_bytes_sent(ncclComm_t handle) {
    CommPointer comm = find_comm(__func__, handle);
    return comm ? comm->bytes_sent.load() : 0;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = int(setting("MC_STANDIN_NCCL_VERSION", standin_version));
    return must_fail(__func__) ? ncclSystemError : ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {"no error",       "a CUDA error",     "a system error",
                                        "internal error", "invalid argument", "invalid usage",
                                        "a remote error", "in progress"};
    return unsigned(result) <= ncclInProgress ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t) {
    return last_misuse();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    unsigned long long random = 0;
    if (must_fail(__func__) || getrandom(&random, sizeof random, 0) != sizeof random)
        return ncclSystemError;
    *id = {};
    snprintf(id->internal, sizeof id->internal, "stand-in-%llx", random);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    if (must_fail(__func__))
        return ncclSystemError;
    if (rank < 0 || rank >= size || strncmp(id.internal, "stand-in-", 9) != 0 ||
        (config && config->magic != 0xcafebeef))
        return REFUSE(ncclInvalidArgument, "a communicator has a bad rank, id or configuration");
    tally(__func__);
    return create(handle, std::string(id.internal, strnlen(id.internal, 32)), rank, size,
                  current_device(), config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id, int rank) {
    return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t *handles, int size, const int *devices) {
    ncclUniqueId id;
    if (ncclResult_t result = ncclGetUniqueId(&id))
        return result;
    group.depth++;
    for (int rank = 0; rank < size; rank++)
        create(&handles[rank], id.internal, rank, size, devices ? devices[rank] : rank, nullptr);
    return end_group();
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t *child,
                           ncclConfig_t *config) {
    return be_parent(__func__, handle, [=](const CommPointer &comm) {
        using Wish = std::array<int, 3>;
        Wish own{color, key, comm->rank}, other;
        int rank = 0, size = 0;
        *child = nullptr;
        std::string id = comm->id + "." + std::to_string(++comm->children);
        for (const Message &message : gather_for_split(comm, id, &own, sizeof own)) {
            memcpy(&other, message.data.data(), sizeof other);
            size += other[0] == color;
            rank += other[0] == color && other < own;
        }
        if (size == 0 && color == NCCL_SPLIT_NOCOLOR)
            misuse("a split without a color has failed, and NCCL then follows a NULL pointer");
        if (size == 0 || color == NCCL_SPLIT_NOCOLOR)
            return size ? ncclSuccess : ncclRemoteError;
        return create(child, id + "." + std::to_string(color), rank, size, comm->device, config,
                      comm, comm->shares_with_split);
    });
}

ncclResult_t ncclCommShrink(ncclComm_t handle, int *list, int count, ncclComm_t *child,
                            ncclConfig_t *config, int flags) {
    if (flags & NCCL_SHRINK_ABORT) { // before it looks at its arguments
        CommPointer comm = find_comm(__func__, handle);
        if (comm && comm->revoked) {
            comm->has_lowered_flag = false;
            comm->stop();
            synchronize_and_go_back(__func__);
            drain(*comm->sequence);
            comm->has_lowered_flag = true;
        }
        return count ? REFUSE(ncclInvalidUsage, "a shrink that aborts is not modelled")
                     : ncclInvalidArgument;
    }
    return be_parent(__func__, handle, [=](const CommPointer &comm) {
        if (!list || count <= 0 || std::count(list, list + count, comm->rank))
            return REFUSE(ncclInvalidArgument, "a shrink excludes nobody, or its caller");
        std::sort(list, list + count);
        std::string id = comm->id + "-";
        for (int i = 0; i < count; i++)
            id += std::to_string(list[i]) + ",";
        if (std::exchange(comm->has_shrunk, true))
            misuse("two shrinks of one parent have the same hash");
        int before = int(std::lower_bound(list, list + count, comm->rank) - list);
        return create(child, id, comm->rank - before, comm->size - count, comm->device, config,
                      comm, comm->shares_with_shrink);
    });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
    return end_comm(__func__, handle, false);
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
    return end_comm(__func__, handle, true);
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
    if (must_fail(__func__))
        return ncclSystemError;
    CommPointer comm = find_comm(__func__, handle);
    if (!comm || flags != NCCL_REVOKE_DEFAULT || comm->revoked.exchange(true))
        return ncclInvalidArgument;
    comm->revoking = true;
    comm->stop();
    auto finish_revoke = [comm] {
        drain(*comm->sequence);
        comm->has_lowered_flag = true;
        comm->revoking = false;
    };
    if (!comm->blocking) {
        std::thread([=] { usleep(10000), finish_revoke(); }).detach();
        return ncclInProgress;
    }
    synchronize_and_go_back(__func__);
    finish_revoke();
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *error) {
    if (must_fail(__func__))
        return ncclSystemError;
    CommPointer comm = find_comm(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    *error = comm->busy ? ncclInProgress : ncclSuccess;
    if (comm->error != ncclSuccess)
        *error = comm->error;
    if (comm->revoking && !comm->blocking)
        *error = ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t handle, int *size) {
    ENTER_COMM(handle);
    *size = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int *rank) {
    ENTER_COMM(handle);
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int *device) {
    ENTER_COMM(handle);
    *device = comm->device;
    return ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **address, size_t bytes) {
    *address = must_fail(__func__) ? nullptr : allocate_shareable(bytes);
    return *address ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void *address) {
    if (standin_registered(address) & 1)
        misuse("memory was freed while it was registered");
    return free_shareable(address) && !must_fail(__func__) ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommRegister(ncclComm_t handle, void *address, size_t bytes, void **made) {
    ENTER_COMM(handle);
    if (!backing(address, bytes, comm->device))
        return REFUSE(ncclInvalidArgument, "what is registered is not device memory");
    *made = nullptr;
    if (!setting("NCCL_LOCAL_REGISTER", 1))
        return ncclSuccess;
    Lock lock(comm->mutex);
    Window &entry = comm->registered[++comm->registrations];
    entry.address = static_cast<char *>(address);
    entry.bytes = bytes;
    *made = reinterpret_cast<void *>(comm->registrations);
    return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t handle, void *registration) {
    ENTER_COMM(handle);
    synchronize_and_go_back(__func__);
    Lock lock(comm->mutex);
    return !registration || comm->registered.erase(uintptr_t(registration))
               ? ncclSuccess
               : REFUSE(ncclInvalidUsage, "what is deregistered is not registered");
}

ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void *address, size_t bytes,
                                    ncclWindow_t *made, int flags) {
    ENTER_COMM(handle);
    *made = nullptr;
    if (!setting("NCCL_WIN_ENABLE", 1))
        return ncclSuccess;
    if (!backing(address, bytes, comm->device) || !is_shareable(address) ||
        uintptr_t(address) % NCCL_WIN_REQUIRED_ALIGNMENT || flags != NCCL_WIN_COLL_SYMMETRIC)
        return REFUSE(ncclInvalidArgument, "a window must be symmetric, in ncclMemAlloc's memory");
    return run({comm}, [=] {
        Lock lock(comm->mutex);
        uint64_t number = ++comm->windows_made;
        comm->windows[number].address = static_cast<char *>(address);
        comm->windows[number].bytes = bytes;
        lock.unlock();
        *made = reinterpret_cast<ncclWindow_t>(number);
        return comm->all_gather(nullptr, 0).empty() ? ncclRemoteError : ncclSuccess;
    });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, ncclWindow_t window) {
    ENTER_COMM(handle);
    synchronize_and_go_back(__func__);
    Lock lock(comm->mutex);
    return comm->windows.erase(uintptr_t(window))
               ? ncclSuccess
               : REFUSE(ncclInvalidArgument, "what is deregistered is not a window");
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t handle) {
    ENTER_COMM(handle);
    if (residence != ncclScalarHostImmediate)
        return REFUSE(ncclInvalidArgument, "only factors on the host are modelled");
    *op = ncclRedOp_t(comm->factors.empty() ? ncclAvg + 1 : comm->factors.rbegin()->first + 1);
    comm->factors[*op].first = datatype;
    memcpy(&comm->factors[*op].second, scalar, standin_size_of(datatype));
    return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t handle) {
    CommPointer comm = find_comm(__func__, handle);
    if (!comm || !comm->factors.erase(op))
        return REFUSE(ncclInvalidArgument, "what is destroyed is not an operator");
    return must_fail(__func__) ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclGroupStart() {
    if (must_fail(__func__))
        return ncclSystemError;
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (group.depth == 0)
        return REFUSE(ncclInvalidUsage, "a group ended that had not started");
    if (must_fail(__func__))
        group.result = ncclSystemError;
    return end_group();
}

#define DATA const void *from, void *to, size_t count, ncclDataType_t datatype
#define ON ncclComm_t comm, cudaStream_t stream
#define ADD(function, from, to, op, peer)                                                          \
    add({__func__, standin::function, static_cast<const char *>(from), static_cast<char *>(to),    \
         count, datatype, op, peer},                                                               \
        comm, stream)

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t datatype, int peer, ON) {
    return ADD(send, from, nullptr, ncclSum, peer);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t datatype, int peer, ON) {
    return ADD(recv, nullptr, to, ncclSum, peer);
}

ncclResult_t ncclAllReduce(DATA, ncclRedOp_t op, ON) {
    return ADD(all_reduce, from, to, op, 0);
}

ncclResult_t ncclReduce(DATA, ncclRedOp_t op, int root, ON) {
    return ADD(reduce, from, to, op, root);
}

ncclResult_t ncclReduceScatter(DATA, ncclRedOp_t op, ON) {
    return ADD(reduce_scatter, from, to, op, 0);
}

ncclResult_t ncclBroadcast(DATA, int root, ON) {
    return ADD(broadcast, from, to, ncclSum, root);
}

ncclResult_t ncclAllGather(DATA, ON) {
    return ADD(all_gather, from, to, ncclSum, 0);
}

ncclResult_t ncclAlltoAll(DATA, ON) {
    return ADD(all_to_all, from, to, ncclSum, 0);
}

ncclResult_t ncclGather(DATA, int root, ON) {
    return ADD(gather, from, to, ncclSum, root);
}

ncclResult_t ncclScatter(DATA, int root, ON) {
    return ADD(scatter, from, to, ncclSum, root);
}

// One-sided calls need a window to have been registered, and a put's source must lie in one.
static ncclResult_t check_one_sided(const Operation &call, int reserved, ncclComm_t handle) {
    CommPointer comm = find_comm(call.name, handle);
    if (!comm)
        return ncclInvalidArgument;
    Lock lock(comm->mutex);
    bool inside = !call.window;
    for (const auto &[number, window] : comm->windows)
        inside |= call.from >= window.address &&
                  call.from + call.bytes() <= window.address + window.bytes;
    if (reserved || !inside || !comm->windows_made ||
        (call.window && !comm->windows.count(call.window)))
        return REFUSE(ncclInvalidArgument, "%s lacks a window, or has a bad argument", call.name);
    return ncclSuccess;
}

ncclResult_t standin_put(const char *name, const void *from, size_t count, ncclDataType_t datatype,
                         int peer, ncclWindow_t window, size_t offset, int reserved, ON) {
    Operation call{name,    put,   static_cast<const char *>(from),
                   nullptr, count, datatype,
                   ncclSum, peer,  uintptr_t(window),
                   offset};
    return add(call, comm, stream, check_one_sided(call, reserved, comm));
}

ncclResult_t standin_wait(int count, const ncclWaitSignalDesc_t *waits, ON) {
    group.depth++;
    for (const ncclWaitSignalDesc_t *one = waits; one < waits + count; one++) {
        Operation call{"ncclWaitSignal", wait_signal, nullptr,   nullptr, 0,
                       ncclInt8,         ncclSum,     one->peer, 0,       uint64_t(one->opCnt)};
        add(call, comm, stream,
            check_one_sided(call, one->opCnt <= 0 || one->sigIdx || one->ctx, comm));
    }
    return end_group();
}
