#include "driver.h"

#include <algorithm>

namespace mctest::chaos {
namespace {

// Steps past the moment that a workload takes before it waits for the fault.
constexpr int kMaxAimedSteps = 8;
constexpr int kMaxSideSteps = 2;
constexpr size_t kCompletedStepsKept = 3;

void flip(const Work &work, ptrdiff_t offset) {
    for (const Stretch &stretch : work.inflow())
        if (stretch.bytes > 0)
            return void(stretch.data[offset] ^= 0xff);
}

} // namespace

std::vector<int> last_culprits() {
    std::vector<int> culprits(mc_last_culprits(nullptr, 0));
    mc_last_culprits(culprits.data(), culprits.size());
    return culprits;
}

Driver::Driver(const Context &context, int number, mc_comm *world, Injector &injector)
    : context_(context), plan_(context.plan), shared_(context.shared), number_(number),
      workload_(plan_.workloads[number]),
      injector_(number == plan_.target && context.process() == plan_.observer ? &injector
                                                                              : nullptr) {
    const int rank = workload_.rank_of(context.process());
    const std::string name = "workload " + std::to_string(number);
    const mc_comm_options options = comm_options(name.c_str());
    mc_status status = MC_OK;
    if (number == 0)
        handles_.comm = world;
    else
        status = mc_comm_split(world, rank < 0 ? MC_NO_COLOR : 0, rank, &options, &handles_.comm);
    if (status == MC_OK && rank >= 0 && workload_.has_window) {
        const Buffer &exposed = handles_.exposed.emplace(
            kWindowBytes, (plan_.seed + rank) % 2 ? Memory::library : Memory::heap);
        status = mc_window_create(comm(), exposed.data(), exposed.bytes(), &handles_.window);
    }
    if (status == MC_OK && rank >= 0 && plan_.needs_deadline() && plan_.connects_slowly())
        status = connect_to_all();
    if (status != MC_OK)
        throw std::runtime_error("cannot set up " + name + ": " + mc_last_error());
}

// Otherwise a short deadline could pass before the fault, on a loaded machine.
mc_status Driver::connect_to_all() const {
    mc_status status = Trial(Case(Collective::all_to_all, 1), comm()).run();
    uint8_t byte = 0;
    for (int peer = 0; handles_.window && peer < workload_.size() && status == MC_OK; peer++)
        status = mc_get(handles_.window, &byte, 1, MC_UINT8, peer, 0, nullptr);
    return status;
}

// Such a process finds whatever it finds when it comes back; but its results must still be right.
bool Driver::is_out_of_action() const {
    return context_.process() == plan_.victim && plan_.fault <= Fault::absent;
}

bool Driver::is_mismatched(int index) const {
    return plan_.fault == Fault::mismatch && number_ == plan_.target && index == plan_.moment;
}

bool Driver::may_begin(int index) {
    const bool is_target = number_ == plan_.target;
    if (index >= plan_.moment + (is_target ? kMaxAimedSteps : kMaxSideSteps)) {
        if (injector_)
            injector_->hurry();
        shared_.await("the fault", [&] { return shared_.is_injected.load(); });
    }
    if (plan_.fault == Fault::absent && is_out_of_action()) {
        if (is_target && index == plan_.moment)
            context_.inject([] {});
        if (shared_.is_injected)
            return false;
    }
    return !has_failed_ && shared_.frontiers[number_].admits(index);
}

void Driver::take(int index, const Step &step) {
    const double timeout = plan_.needs_deadline() && workload_.is_hit ? plan_.setting.timeout : 0;
    Started started{index, Work::of(step, handles_, timeout)};
    if (step.pause > 0)
        sleep_for(step.pause);
    if (injector_ && index >= plan_.moment)
        injector_->watch(index, plan_.aims ? started.work->inflow() : std::vector<Stretch>());
    if (number_ == plan_.target && index == plan_.moment)
        shared_.began_moment[context_.process()] = now();
    if (number_ == plan_.target && index >= plan_.moment) {
        shared_.begun[context_.process()] = index + 1;
        shared_.announce();
    }
    if (injector_ && is_mismatched(index))
        context_.inject([] {});

    std::optional<Started> earlier = std::exchange(pending_, std::nullopt);
    mc_status status = started.work->start();
    if (status == MC_OK && step.overlaps) {
        pending_ = std::move(started);
    } else {
        if (status == MC_OK)
            status = started.work->finish();
        if (injector_)
            injector_->unwatch();
        conclude(std::move(started), status);
    }
    if (earlier) {
        status = earlier->work->finish();
        conclude(std::move(*earlier), status);
    }
}

void Driver::conclude(Started started, mc_status status) {
    Work &work = *started.work;
    SCOPED_TRACE("step " + std::to_string(started.index) + ": " + work.text);
    if (context_.plants(Plant::guard_byte) && status != MC_OK) // a success has its own check
        flip(work, -1);
    if (status == MC_OK || context_.plants(Plant::swallowed_error)) {
        judge_success(started);
    } else {
        judge_error(status);
        if (number_ == plan_.target)
            shared_.failed_steps |= uint64_t{1} << started.index;
        EXPECT_TRUE(work.reclaim()) << "a guard byte changed";
    }
    if (context_.plants(Plant::late_write))
        flip(work, 0);
    completed_.push_back(std::move(started.work));
    if (completed_.size() > kCompletedStepsKept) {
        check_buffers();
        completed_.pop_front();
    }
}

void Driver::judge_success(const Started &started) {
    Work &work = *started.work;
    if (context_.plants(Plant::wrong_value))
        flip(work, 0);
    EXPECT_TRUE(work.verify()) << "a success with wrong values";
    shared_.steps++;
    for (int rank = 0; is_mismatched(started.index) && rank < workload_.size(); rank++)
        if ((workload_.members[rank] == plan_.victim) != (context_.process() == plan_.victim)) {
            EXPECT_FALSE(work.hears(rank)) << "a success with data from a call that disagrees";
        }
}

void Driver::judge_error(mc_status status) {
    const std::string message = mc_last_error();
    if (context_.plants(Plant::late_error))
        sleep_for(2 * plan_.bound());
    if (!std::exchange(has_failed_, true))
        shared_.first_error[number_][context_.process()] = now();
    culprits_ = last_culprits();
    if (context_.plants(Plant::wrong_culprit))
        culprits_ = {workload_.rank_of(context_.process())};
    if (context_.plants(Plant::wrong_status))
        status = MC_SYSTEM_ERROR;
    if (shared_.injected_at == 0)
        FAIL() << "an error before the fault: " << message;
    if (!workload_.is_hit)
        FAIL() << "an error on a workload that the fault does not touch: " << message;
    if (is_out_of_action())
        return;

    const mc_status expected = plan_.fault == Fault::kill       ? MC_PEER_FAILED
                               : plan_.fault == Fault::abort    ? MC_ABORTED
                               : plan_.fault == Fault::mismatch ? MC_MISMATCH
                                                                : MC_TIMEOUT;
    // A NIC may give up before the deadline; and on ucx, a workload that breaks while a stalled
    // peer holds its buffer cuts the connection that all workloads share.
    const bool may_lose_connection = plan_.setting.provider != Provider::shm &&
                                     (plan_.fault == Fault::cut || plan_.fault == Fault::stop);
    EXPECT_TRUE(status == expected || (may_lose_connection && status == MC_PEER_FAILED))
        << "the wrong status, " << mc_status_name(status) << ": " << message;
    judge_culprits(message);
    if (plan_.fault != Fault::mismatch)
        return;
    for (const std::string &word : plan_.mismatch_words())
        EXPECT_TRUE(mentions(message, word)) << "no \"" << word << "\" in: " << message;
}

void Driver::judge_culprits(const std::string &message) const {
    // Seen from behind a cut link, it is the others that have gone.
    Processes guilty = plan_.fault == Fault::cut && context_.is_lost() ? ~plan_.lost : plan_.lost;
    // A rank that comes very late is not waited for, and so not counted in the majority.
    for (int process = 0; plan_.fault == Fault::mismatch && process < plan_.size; process++)
        if (const double began = shared_.began_moment[process];
            (began > 0 ? began : now()) > shared_.injected_at + 0.3)
            guilty = plan_.everyone();
    const auto is_guilty = [&](int rank) { return guilty & only(workload_.members.at(rank)); };
    if (culprits_.empty() || !std::all_of(culprits_.begin(), culprits_.end(), is_guilty))
        FAIL() << "the wrong culprits, " << testing::PrintToString(culprits_) << ": " << message;
    EXPECT_TRUE(blames(culprits_));
}

// A receive that timed out has left the workload intact, so the others have yet to reach their own
// deadlines. A rank that did nothing meanwhile would be absent, and rightly blamed.
void Driver::keep_waiting() const {
    constexpr int kUnusedTag = 99;
    const auto all_know = [&] {
        return std::all_of(workload_.members.begin(), workload_.members.end(), [&](int process) {
            return shared_.first_error[number_][process] > 0 ||
                   (process == plan_.victim && plan_.fault != Fault::cut);
        });
    };
    const mc_call call = blocking(0.05);
    for (const double end = now() + kLongTimeout; !all_know() && now() < end;)
        if (mc_comm_status(comm()) != MC_OK ||
            mc_recv(comm(), nullptr, 0, MC_UINT8, culprits_.at(0), kUnusedTag, nullptr, &call) !=
                MC_TIMEOUT)
            return;
}

void Driver::run() {
    SCOPED_TRACE("process " + std::to_string(context_.process()) + ", workload " +
                 std::to_string(number_));
    int index = 0;
    for (; may_begin(index); index++)
        take(index, plan_.step(number_, index, context_.process()));
    if (injector_)
        injector_->hurry();
    // Whoever has got by so far learns of the fault here.
    if (!has_failed_ && !is_out_of_action()) {
        shared_.await("the fault", [&] { return shared_.is_injected.load(); });
        Step closing;
        // This may be the round's only failure, and a barrier has no guard bytes to spoil.
        if (context_.plants(Plant::guard_byte))
            closing.spec = Case(Collective::all_reduce, 100);
        take(index, closing);
        EXPECT_EQ(has_failed_, workload_.is_hit)
            << "no error, although the fault hit this workload";
    }
    if (std::optional<Started> last = std::exchange(pending_, std::nullopt)) {
        const mc_status status = last->work->finish();
        conclude(std::move(*last), status);
    }
    if (has_failed_ && !is_out_of_action() && !testing::Test::HasFailure())
        keep_waiting();
}

void Driver::check_health() {
    if (!comm() || workload_.is_hit)
        return;
    EXPECT_TRUE(works(comm(), Case(Collective::all_reduce, 100))) << "on workload " << number_;
    EXPECT_OK(mc_window_free(std::exchange(handles_.window, nullptr)));
}

void Driver::close() {
    EXPECT_OK(mc_comm_destroy(std::exchange(handles_.comm, nullptr)));
    if (handles_.exposed)
        handles_.exposed->erase(0, kWindowBytes);
}

void Driver::check_buffers() const {
    for (const std::unique_ptr<Work> &work : completed_)
        EXPECT_TRUE(work->undisturbed()) << "a finished buffer changed, of " << work->text;
    if (handles_.exposed && !comm()) {
        EXPECT_TRUE(handles_.exposed->blank()) << "a finished buffer changed, of a window";
    }
}

} // namespace mctest::chaos
