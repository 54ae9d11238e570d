#include "checker.hpp"

#include "promise.hpp"

#include <algorithm>
#include <deque>

namespace schedule {

namespace {

// A set of ranks, as bits.
using Heard = std::vector<uint64_t>;

struct Rank {
    Rank(const Call &call, int rank)
        : task(call, rank), schedule(begin(task)),
          buffers(call, *task.get(), schedule.scratch_bytes) {}

    Task task;
    mc_schedule schedule;
    Buffers buffers;
    Round open; // the steps of its round that have not ended
    bool finished = false;
    size_t bytes_converted = 0, bytes_finished = 0;
    Heard heard, heard_before_round; // in a barrier: those that it knows to have entered
};

using Steps = std::vector<mc_step>;

bool receives(const mc_step &step) {
    return step.kind == MC_STEP_RECEIVE || step.kind == MC_STEP_REDUCE;
}

Steps::iterator first_host_step(Rank &rank) {
    return std::find_if(rank.open.steps.begin(), rank.open.steps.end(),
                        [](const mc_step &step) { return step.kind == MC_STEP_HOST; });
}

void hear(Rank &listener, const Rank &speaker) {
    for (size_t word = 0; word < listener.heard.size(); word++)
        listener.heard[word] |= speaker.heard_before_round[word];
}

class Checker {
public:
    Checker(const Call &call, const std::vector<Rounds> *script)
        : call_(call), topology_(call.placement.topology()), script_(script),
          promise_(call, terms_) {}

    void run() {
        for (int rank = 0; rank < call_.ranks(); rank++)
            enter(rank);
        for (; !ready_.empty(); ready_.pop_front())
            advance(*ready_.front());
        for (const Rank &rank : ranks_)
            rank.buffers.require(rank.finished, Fault::Deadlock, "waits for ever");
    }

private:
    void enter(int number) {
        Rank &rank = ranks_.emplace_back(call_, number);
        promise_.fill_inputs(*rank.task.get(), rank.buffers);
        if (call_.kind == MC_BARRIER) {
            rank.heard.resize((call_.ranks() + 63) / 64);
            rank.heard[number / 64] = uint64_t{1} << number % 64;
        }
        ready_.push_back(&rank);
    }

    bool fetch_round(Rank &rank) {
        size_t index = rank.buffers.rounds_begun++;
        if (!script_)
            return reader_.next(rank.schedule, round_);
        const Rounds &rounds = (*script_)[rank.task->rank];
        if (index < rounds.size())
            round_ = rounds[index];
        return index < rounds.size();
    }

    void advance(Rank &rank) {
        while (rank.open.steps.empty()) {
            if (!fetch_round(rank))
                return finish(rank);
            for (const mc_step &step : round_.steps) {
                if (step.kind == MC_STEP_COPY)
                    copy(rank, step);
                else
                    rank.open.steps.push_back(step);
            }
        }
        rank.open.spans = round_.spans;
        rank.heard_before_round = rank.heard;
        rank.buffers.check_hazards(rank.open);
        for (size_t i = 0; i < rank.open.steps.size();)
            i += !try_message(rank, rank.open.steps.begin() + static_cast<ptrdiff_t>(i));
        while (try_host_step(topology_->host_of[rank.task->rank])) {
        }
    }

    void end_step(Rank &rank, Steps::iterator step) {
        rank.open.steps.erase(step);
        if (rank.open.steps.empty())
            ready_.push_back(&rank);
    }

    void finish(Rank &rank) {
        promise_.check_outputs(*rank.task.get(), rank.buffers);
        int heard = 0;
        for (uint64_t word : rank.heard)
            heard += __builtin_popcountll(word);
        rank.buffers.require(call_.kind != MC_BARRIER || heard == call_.ranks(), Fault::WrongResult,
                             "may leave the barrier before all have entered");
        rank.buffers.require(rank.bytes_converted <= rank.task->in.extent &&
                                 rank.bytes_finished <= rank.task->out.extent,
                             Fault::Malformed, "converts an element twice");
        rank.finished = true;
        rank.buffers.release();
    }

    void require_whole_elements(const Rank &rank, const Run &run) const {
        rank.buffers.require(run.position % call_.element == 0 && run.bytes % call_.element == 0,
                             Fault::Malformed, "computes on part of an element");
    }

    void apply(const Rank &rank, Operation operation, Value &value) {
        for (Run &run : value) {
            require_whole_elements(rank, run);
            run.term = terms_.make(operation, run.term);
        }
    }

    // Leaves the result in `left`. The two are equally long.
    void combine(const Rank &rank, Operation operation, Value &left, Value &right) {
        rank.buffers.require(call_.reduces(), Fault::Malformed, "reduces in a call that does not");
        combined_.clear();
        for (size_t l = 0, r = 0; l < left.size();) {
            rank.buffers.require(left[l].position == right[r].position, Fault::WrongResult,
                                 "reduces elements from different positions");
            Run run{terms_.make(operation, left[l].term, right[r].term), left[l].position,
                    std::min(left[l].bytes, right[r].bytes)};
            require_whole_elements(rank, run);
            append(combined_, run);
            for (Run *operand : {&left[l], &right[r]}) {
                operand->position += run.bytes;
                operand->bytes -= run.bytes;
            }
            l += left[l].bytes == 0;
            r += right[r].bytes == 0;
        }
        left.swap(combined_);
    }

    void copy(Rank &rank, const mc_step &step) {
        rank.buffers.require(!rank.buffers.overlap(step.from, step.to, step.bytes), Fault::Hazard,
                             "copies onto its own source");
        rank.buffers.read(step.from, step.bytes, value_);
        if (call_.growth && step.from.buffer != MC_SCRATCH) {
            rank.buffers.require(step.from.buffer == MC_IN && step.to.buffer == MC_SCRATCH,
                                 Fault::Malformed, "copies in a way that cannot be converted");
            apply(rank, Operation::Convert, value_);
            rank.bytes_converted += step.bytes;
        } else if (call_.growth && step.to.buffer != MC_SCRATCH) {
            apply(rank, Operation::Finish, value_);
            rank.bytes_finished += step.bytes;
        }
        rank.buffers.write(step.to, step.bytes, value_);
    }

    bool combine_own(Rank &rank, Steps::iterator send) {
        auto reduce = send + 1;
        rank.buffers.require(send->kind == MC_STEP_SEND && reduce != rank.open.steps.end() &&
                                 reduce->kind == MC_STEP_REDUCE && reduce->peer == send->peer,
                             Fault::Malformed, "has a message for itself that is no combination");
        deliver(rank, *send, rank, *reduce);
        end_step(rank, reduce);
        end_step(rank, send);
        return true;
    }

    bool try_message(Rank &rank, Steps::iterator step) {
        if (step->kind == MC_STEP_HOST)
            return false;
        int self = rank.task->rank;
        rank.buffers.require(step->peer >= 0 && step->peer < call_.ranks(), Fault::Malformed,
                             "names no rank");
        if (step->peer == self)
            return combine_own(rank, step);
        Rank &peer = ranks_[step->peer];
        bool sends = step->kind == MC_STEP_SEND;
        auto match =
            std::find_if(peer.open.steps.begin(), peer.open.steps.end(), [&](const mc_step &other) {
                return other.peer == self && (sends ? receives(other) : other.kind == MC_STEP_SEND);
            });
        if (match == peer.open.steps.end())
            return false;
        if (sends)
            deliver(rank, *step, peer, *match);
        else
            deliver(peer, *match, rank, *step);
        end_step(rank, step);
        end_step(peer, match);
        return true;
    }

    void deliver(const Rank &sender, const mc_step &send, Rank &receiver, const mc_step &receive) {
        receiver.buffers.require(send.bytes == receive.bytes && send.declared == receive.declared,
                                 Fault::Disagreement, "gets a message of another length");
        sender.buffers.read(send.from, send.bytes, value_);
        if (receive.kind == MC_STEP_REDUCE) {
            receiver.buffers.read(receive.from, receive.bytes, operand_);
            if (!receive.peer_first)
                value_.swap(operand_);
            combine(receiver, Operation::Combine, value_, operand_);
        }
        receiver.buffers.write(receive.to, receive.bytes, value_);
        hear(receiver, sender);
    }

    struct Member {
        Rank *rank;
        Steps::iterator step;

        mc_span offer(int reader) const {
            return rank->open.spans[step->host.in + (step->host.per_peer ? reader : 0)];
        }
        mc_span room(int source) const {
            return rank->open.spans[step->host.out + (step->host.reduces ? 0 : source)];
        }
    };

    struct Delivery {
        const Member *reader;
        mc_span span;
        Value value;
    };

    bool try_host_step(int host) {
        members_.clear();
        for (int local = 0; local < mc_topology_count(topology_, host); local++) {
            Rank &rank = ranks_[mc_topology_member(topology_, host, local)];
            members_.push_back({&rank, first_host_step(rank)});
            if (members_.back().step == rank.open.steps.end())
                return false;
        }
        const mc_host_step shape = members_[0].step->host;
        for (const Member &member : members_) {
            const mc_host_step &own = member.step->host;
            member.rank->buffers.require(
                own.sources == shape.sources && own.readers == shape.readers &&
                    own.per_peer == shape.per_peer && own.reduces == shape.reduces,
                Fault::Disagreement, "has another host step");
        }
        // All read before any writes, since a per-peer copy may be in place.
        std::vector<Delivery> deliveries;
        for (int reader = 0; reader < static_cast<int>(members_.size()); reader++) {
            if (mc_among(shape.readers, reader))
                collect(shape, reader, deliveries);
        }
        for (const auto &[reader, span, value] : deliveries)
            reader->rank->buffers.write(past(reader->step->to, span.offset), span.bytes, value);
        for (const Member &member : members_)
            end_step(*member.rank, member.step);
        return true;
    }

    void collect(const mc_host_step &shape, int local, std::vector<Delivery> &deliveries) {
        const Member &reader = members_[local];
        reader.rank->buffers.require(!shape.reduces || shape.sources == MC_EVERYONE,
                                     Fault::Malformed, "reduces only some members' blocks");
        for (int index = 0; index < static_cast<int>(members_.size()); index++) {
            if (!mc_among(shape.sources, index))
                continue;
            const Member &source = members_[index];
            mc_span offer = source.offer(local), room = reader.room(index);
            reader.rank->buffers.require(offer.bytes == room.bytes, Fault::Disagreement,
                                         "is offered a block of another length");
            source.rank->buffers.read(past(source.step->from, offer.offset), offer.bytes, value_);
            if (shape.reduces && index > 0)
                combine(*reader.rank, Operation::Accumulate, deliveries.back().value, value_);
            else if (shape.reduces || room.bytes)
                deliveries.push_back({&reader, room, value_});
            hear(*reader.rank, *source.rank);
        }
        if (shape.reduces)
            apply(*reader.rank, Operation::Round, deliveries.back().value);
    }

    const Call &call_;
    const mc_topology *topology_;
    const std::vector<Rounds> *script_;
    Terms terms_;
    Promise promise_;
    std::deque<Rank> ranks_;
    std::deque<Rank *> ready_; // to begin their next round
    RoundReader reader_;
    // Kept only so that they keep their memory.
    Round round_;
    Value value_, operand_, combined_;
    std::vector<Member> members_;
};

Verdict run(const Call &call, const std::vector<Rounds> *script) {
    try {
        Checker(call, script).run();
        return {};
    } catch (const Verdict &verdict) {
        return {verdict.fault, call.describe() + ": " + verdict.text};
    }
}

} // namespace

Verdict check(const Call &call) {
    return run(call, nullptr);
}

Verdict check(const Call &call, const std::vector<Rounds> &script) {
    return run(call, &script);
}

} // namespace schedule
