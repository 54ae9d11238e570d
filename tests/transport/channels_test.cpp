// Named channels and active messages, which comms is built on.
#include "harness.hpp"

#include <rt/channel.h>

#include <csignal>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

namespace {

constexpr size_t window = 256 * KiB;

// One side's endpoint, and the headers of the active messages that it has been given.
struct Worker {
    explicit Worker(Side &side) {
        rt_set_handler(side.transport, handle, this);
        side.meet();
        EXPECT_OK(rt_endpoint_open(side.transport, side.other_address.c_str(), nullptr, nullptr,
                                   &endpoint));
        transport = side.transport;
    }
    Worker(const Worker &) = delete;
    ~Worker() { rt_endpoint_release(endpoint); }

    static void handle(void *context, const rt_message *message) {
        auto *self = static_cast<Worker *>(context);
        EXPECT_TRUE(holds(message->data, message->bytes, message->header[0]));
        std::lock_guard<std::mutex> guard(self->lock);
        self->handled.push_back(message->header[0]);
    }

    size_t handled_count() {
        std::lock_guard<std::mutex> guard(lock);
        return handled.size();
    }

    rt_channel *open(uint64_t number) const {
        rt_channel *channel = nullptr;
        EXPECT_OK(rt_channel_open(endpoint, {{1, number}}, {{1, number}}, window, &channel));
        return channel;
    }

    void drive_until(const std::function<bool()> &condition) const {
        for (int spin = 0; spin < 200 && !condition(); spin++)
            rt_progress(transport);
        EXPECT_TRUE(eventually(condition));
    }

    rt_status await(const rt_result &result) const {
        drive_until([&] { return result != RT_PENDING; });
        return result;
    }

    const rt_message *next(rt_channel *channel) const {
        drive_until([&] { return rt_channel_peek(channel) != nullptr; });
        return rt_channel_peek(channel);
    }

    rt_transport *transport;
    rt_endpoint *endpoint = nullptr;
    std::mutex lock;
    std::vector<uint64_t> handled;
};

void send(rt_channel *channel, uint64_t tag, rt_view from, uint64_t headroom, rt_result &result) {
    EXPECT_OK(rt_channel_send(channel, &tag, sizeof tag, from, headroom, &result));
}

// The library's memory is passed as registered, and private memory as ordinary.
rt_view view_of(const Buffer &buffer, size_t offset, size_t bytes) {
    return {buffer.data + offset, bytes, buffer.kind == Memory::Library ? buffer.memory : nullptr};
}

uint64_t counter(const std::string &name) {
    uint64_t value = 0;
    for (size_t i = 0; const char *found = rt_counter_at(i, &value); i++)
        if (found == name)
            return value;
    ADD_FAILURE() << "there is no counter " << name;
    return 0;
}

std::vector<size_t> channel_sizes() {
    std::vector<size_t> all = {0, 0, 1, 32 * KiB, 32 * KiB + 1, window / 2, window, 2 * MiB + 1};
    std::mt19937 random(5);
    while (all.size() < 40)
        all.push_back(random() % (size_t{2} << random() % 18));
    return all;
}

TEST_P(Conformance, ChannelsCarryEverySizeWhetherOrNotItsReceiveIsPosted) {
    auto both = [](Side &side) {
        Worker worker(side);
        rt_channel *channel = worker.open(0);
        std::vector<size_t> bytes = channel_sizes();
        Buffer out(memory(), 3 * MiB, 1), in(memory(), 3 * MiB, 2);
        std::deque<rt_result> sent(bytes.size());
        for (size_t i = 0; i < bytes.size(); i++)
            send(channel, i, view_of(out, i, bytes[i]), i % 3 == 1 ? RT_RENDEZVOUS : i % 3 * KiB,
                 sent[i]);
        for (size_t i = 0; i < bytes.size(); i++) {
            rt_result result;
            rt_view to = view_of(in, 1, bytes[i]);
            fill(in.data, bytes[i] + 2, 2);
            if (i % 2) {
                ASSERT_OK(rt_channel_receive(channel, i, to, &result));
            } else {
                const rt_message *message = worker.next(channel);
                ASSERT_EQ(message->header[0], i);
                ASSERT_EQ(message->bytes, bytes[i]);
                ASSERT_OK(rt_message_receive(message, to, &result));
            }
            ASSERT_OK(worker.await(result));
            EXPECT_TRUE(holds(in.data + 1, bytes[i], 1, i)) << "message " << i;
            EXPECT_TRUE(holds(in.data + 1 + bytes[i], 1, 2, 1 + bytes[i]));
        }
        for (const rt_result &result : sent)
            EXPECT_OK(worker.await(result));
        side.meet();
    };
    run(both, both);
}

TEST_P(Conformance, AChannelWithoutCreditHoldsUpNoOtherNorMessagesThatNeverWait) {
    constexpr size_t count = 40, bytes = 16 * KiB;
    auto sender = [](Side &side) {
        Worker worker(side);
        rt_channel *waiting = worker.open(0), *unhindered = worker.open(1);
        Buffer out(memory(), count + bytes, 1);
        std::deque<rt_result> first(count), second(count);
        for (size_t i = 0; i < count; i++) {
            send(waiting, i, view_of(out, i, bytes), RT_WAIT_FOR_CREDIT, first[i]);
            send(unhindered, i, view_of(out, i, bytes), 1, second[i]);
        }
        for (const rt_result &result : second)
            EXPECT_OK(worker.await(result));
        EXPECT_EQ(first.back(), RT_PENDING);
        side.meet();
        EXPECT_OK(worker.await(first.back()));
        side.meet();
    };
    run(sender, [](Side &side) {
        Worker worker(side);
        rt_channel *unhindered = worker.open(1);
        Buffer in(memory(), bytes, 2);
        std::vector<const rt_message *> kept;
        while (kept.size() < count)
            rt_message_keep(kept.emplace_back(worker.next(unhindered)));
        EXPECT_NE(kept.front()->data, nullptr);
        EXPECT_EQ(kept.back()->data, nullptr);
        for (size_t i = count; i-- > 0;) {
            rt_result result;
            ASSERT_OK(rt_message_receive(kept[i], view_of(in, 0, bytes), &result));
            ASSERT_OK(worker.await(result));
            EXPECT_TRUE(holds(in.data, bytes, 1, i));
        }
        side.meet();
        rt_channel *waiting = worker.open(0); // long after its first messages came
        for (size_t i = 0; i < count; i++) {
            const rt_message *message = worker.next(waiting);
            EXPECT_TRUE(holds(message->data, bytes, 1, i));
            rt_message_release(message);
        }
        side.meet();
    });
}

TEST_P(Conformance, ALimitedChannelRunsOnlySoManyMessagesAhead) {
    static constexpr size_t limit = 8, count = 3 * limit;
    auto sender = [](Side &side) {
        Worker worker(side);
        rt_channel *channel = worker.open(0);
        rt_channel_limit(channel, limit);
        std::deque<rt_result> sent(count);
        for (size_t i = 0; i < count; i++)
            send(channel, i, {}, RT_WAIT_FOR_CREDIT, sent[i]);
        worker.drive_until([&] { return rt_channel_results(channel) >= limit; });
        EXPECT_EQ(rt_channel_results(channel), limit);
        EXPECT_EQ(sent[limit], RT_PENDING);
        side.meet();
        worker.drive_until([&] { return rt_channel_results(channel) == count; });
        side.meet();
    };
    run(sender, [](Side &side) {
        Worker worker(side);
        rt_channel *channel = worker.open(0);
        side.meet();
        for (size_t i = 0; i < count; i++) {
            const rt_message *message = worker.next(channel);
            EXPECT_EQ(message->header[0], i);
            rt_message_release(message);
        }
        side.meet();
    });
}

// The sender has far more to send than `limit`. The receiver takes a quarter of that at a time.
void take_quarters(Side &side, bool sends, bool is_slow) {
    constexpr size_t limit = 8;
    const size_t taken = is_slow ? limit : 4 * limit;
    std::deque<rt_result> sent(2 * RT_QUICK_FACTOR * limit);
    Worker worker(side);
    rt_channel *channel = worker.open(0);
    rt_channel_limit(channel, limit);
    for (size_t i = 0; sends && i < sent.size(); i++)
        send(channel, i, {}, RT_WAIT_FOR_CREDIT, sent[i]);
    worker.drive_until([&] { return !sends || rt_channel_results(channel) == limit; });
    side.meet();
    for (size_t end = limit / 4; end <= taken; end += limit / 4) {
        for (size_t i = end - limit / 4; !sends && i < end; i++) {
            const rt_message *message = worker.next(channel);
            EXPECT_EQ(message->header[0], i);
            rt_message_release(message);
        }
        if (!is_slow)
            continue;
        if (sends) { // the last message's credit may wait for more
            worker.drive_until([&] { return rt_channel_results(channel) >= end + limit - 1; });
            std::this_thread::sleep_for(std::chrono::milliseconds(60));
            EXPECT_LE(rt_channel_results(channel), end + limit);
        }
        side.meet();
    }
    if (sends && !is_slow) {
        worker.drive_until([&] { return rt_channel_results(channel) > taken + limit; });
        EXPECT_LE(rt_channel_results(channel), taken + RT_QUICK_FACTOR * limit);
    }
    side.meet();
}

TEST_P(Conformance, ALimitedChannelRunsFurtherAheadOfAQuickReceiver) {
    run([](Side &side) { take_quarters(side, true, false); },
        [](Side &side) { take_quarters(side, false, false); });
}

TEST_P(Conformance, ALimitedChannelKeepsItsLimitWithASlowReceiver) {
    run([](Side &side) { take_quarters(side, true, true); },
        [](Side &side) { take_quarters(side, false, true); });
}

TEST_P(Conformance, AMessageWithAnotherTagOrLengthIsShownAndLandsNowhere) {
    auto both = [](Side &side) {
        Worker worker(side);
        Buffer out(memory(), 100, 1), in(memory(), 100, 2);
        for (uint64_t tag : {7, 8}) {
            rt_channel *channel = worker.open(tag);
            rt_result sent, received;
            ASSERT_OK(
                rt_channel_receive(channel, tag, view_of(in, 0, tag == 7 ? 100 : 99), &received));
            send(channel, 8, view_of(out, 0, 100), RT_WAIT_FOR_CREDIT, sent);
            EXPECT_EQ(worker.next(channel)->header[0], 8U);
            EXPECT_OK(worker.await(sent));
            side.meet();
            rt_channel_close(channel);
            EXPECT_EQ(received, RT_ABORTED);
            EXPECT_TRUE(holds(in.data, 100, 2));
        }
    };
    run(both, both);
}

TEST_P(Faults, ACancelledSendIsNeverReceivedWithLaterContents) {
    auto sender = [](Side &side) {
        Worker worker(side);
        rt_channel *cancelled = worker.open(0), *other = worker.open(1);
        Buffer out(memory(), MiB, 1);
        rt_result result;
        send(cancelled, 0, view_of(out, 0, MiB), RT_RENDEZVOUS, result);
        side.await_other_stopped();
        rt_channel_close(cancelled);
        EXPECT_EQ(result, RT_ABORTED);
        fill(out.data, MiB, 3);
        side.continue_other();
        send(other, 0, view_of(out, 0, MiB), RT_RENDEZVOUS, result);
        EXPECT_OK(worker.await(result));
        side.meet();
    };
    run(sender, [](Side &side) {
        Worker worker(side);
        rt_channel *cancelled = worker.open(0), *other = worker.open(1);
        Buffer in(memory(), MiB, 2);
        const rt_message *message = worker.next(cancelled);
        raise(SIGSTOP); // so that its receive races with the news of the cancellation
        rt_result result;
        ASSERT_OK(rt_message_receive(message, view_of(in, 0, MiB), &result));
        if (worker.await(result) == RT_OK)
            EXPECT_TRUE(holds(in.data, MiB, 1));
        else
            EXPECT_FAILS(rt_channel_status(cancelled), RT_PEER_FAILED, "middle of a message");
        ASSERT_OK(rt_channel_receive(other, 0, view_of(in, 0, MiB), &result));
        EXPECT_OK(worker.await(result));
        EXPECT_TRUE(holds(in.data, MiB, 3));
        side.meet();
    });
}

TEST_P(Faults, ClosingAChannelToAStoppedPeerGivesBackItsBuffersAtOnce) {
    auto receiver = [](Side &side) {
        Worker worker(side);
        rt_channel *closed = worker.open(0), *other = worker.open(1);
        Buffer in(memory(), 4 * MiB, 2);
        const rt_message *message = worker.next(closed);
        side.stop_other();
        rt_result result;
        ASSERT_OK(rt_message_receive(message, view_of(in, 0, in.bytes), &result));
        rt_channel_close(closed);
        EXPECT_EQ(result, RT_ABORTED);
        fill(in.data, in.bytes, 3);
        side.continue_other();
        EXPECT_EQ(worker.next(other)->header[0], 9U);
        EXPECT_TRUE(holds(in.data, in.bytes, 3));
        side.meet();
    };
    run(receiver, [](Side &side) {
        Worker worker(side);
        rt_channel *closed = worker.open(0), *other = worker.open(1);
        Buffer out(memory(), 4 * MiB, 1);
        rt_result result;
        send(closed, 0, view_of(out, 0, out.bytes), RT_WAIT_FOR_CREDIT, result);
        // All its bytes may leave between the CTS and the news of the close. The next has no CTS.
        if (worker.await(result) == RT_OK)
            send(closed, 1, view_of(out, 0, out.bytes), RT_WAIT_FOR_CREDIT, result);
        EXPECT_EQ(worker.await(result), RT_PEER_FAILED);
        send(other, 9, {}, RT_WAIT_FOR_CREDIT, result);
        EXPECT_OK(worker.await(result));
        side.meet();
    });
}

TEST_P(Conformance, ActiveMessagesArriveInOrderThoughTheirEndpointIsReleased) {
    constexpr uint64_t count = 60;
    auto both = [](Side &side) {
        Worker worker(side);
        std::vector<char> data(RT_SHORT_MESSAGE_BYTES);
        for (uint64_t i = 0; i < count; i++) {
            size_t bytes = i % 2 ? data.size() : i;
            fill(data.data(), bytes, i);
            ASSERT_OK(rt_active_send(worker.endpoint, &i, sizeof i, data.data(), bytes));
        }
        rt_endpoint_release(std::exchange(worker.endpoint, nullptr));
        ASSERT_TRUE(eventually([&] { return worker.handled_count() == count; }));
        for (uint64_t i = 0; i < count; i++)
            EXPECT_EQ(worker.handled[i], i);
        side.meet();
    };
    run(both, both);
}

// In processes of their own, since counters are a process's.
TEST_P(Faults, ARendezvousIsCountedAndCopiedNoMoreThanItsPathNeeds) {
    constexpr size_t bytes = 3 * MiB;
    auto role = [](bool sends) {
        return [=](Side &side) {
            Worker worker(side);
            rt_channel *channel = worker.open(0);
            Buffer buffer(memory(), bytes, sends ? 1 : 2);
            rt_provider provider = GetParam().provider;
            std::string name = rt_provider_name(provider);
            auto incoming = [&] {
                return counter(name + ".received_bytes") + counter(name + ".read_bytes");
            };
            uint64_t copied = counter("copied_bytes"), before = incoming();
            uint64_t read = counter(name + ".read_bytes");
            side.meet();
            rt_result result;
            if (sends)
                send(channel, 0, view_of(buffer, 0, bytes), RT_RENDEZVOUS, result);
            else
                ASSERT_OK(rt_channel_receive(channel, 0, view_of(buffer, 0, bytes), &result));
            ASSERT_OK(worker.await(result));
            EXPECT_TRUE(holds(buffer.data, bytes, 1));
            EXPECT_EQ(incoming() - before, sends ? 0 : bytes);
            bool is_direct = provider == RT_PROVIDER_TCP ||
                             (provider == RT_PROVIDER_VERBS && memory() == Memory::Library);
            copied = counter("copied_bytes") - copied;
            if (provider != RT_PROVIDER_UCX) {
                EXPECT_EQ(copied, is_direct ? 0 : bytes);
            } else if (!getenv("SOFT_ROCE_GUEST")) {
                EXPECT_GE(copied, +bytes); // and again, for a packet that has to wait
                EXPECT_LT(copied, (sends ? 2 : 1) * bytes + KiB);
            } else { // UCX's rendezvous, or else gets from the sender's pool
                bool is_staged = memory() == Memory::Private;
                size_t payload = sends && is_staged ? bytes : 0;
                EXPECT_GE(copied, payload);
                EXPECT_LT(copied, payload + 16 * KiB); // control frames that had to wait
                EXPECT_EQ(counter("ucx.read_bytes") - read, !sends && is_staged ? bytes : 0);
            }
            side.meet();
        };
    };
    run(role(true), role(false));
}

// Otherwise the first side's CTS would queue behind its own bytes, and the two would take turns.
TEST_P(Faults, APromptChannelAnswersARendezvousBeforeItStreamsItsOwn) {
    constexpr size_t bytes = 100 * KiB;
    auto role = [](bool is_first) {
        return [=](Side &side) {
            Worker worker(side);
            rt_channel *channel = worker.open(0), *other = worker.open(1);
            rt_channel_promise_prompt(channel);
            Buffer out(memory(), bytes, is_first), in(memory(), bytes, 2);
            rt_result sent, received, marked;
            send(channel, 0, view_of(out, 0, bytes), RT_RENDEZVOUS, sent);
            const rt_message *offer = worker.next(channel);
            if (is_first) // the mark follows the CTS, which has then come too
                rt_message_release(worker.next(other));
            if (is_first && GetParam().provider == RT_PROVIDER_TCP) { // the others may use RDMA
                EXPECT_EQ(sent, RT_PENDING);
            }
            ASSERT_OK(rt_message_receive(offer, view_of(in, 0, bytes), &received));
            if (!is_first) {
                send(other, 0, {}, RT_WAIT_FOR_CREDIT, marked);
                EXPECT_OK(worker.await(marked));
            }
            EXPECT_OK(worker.await(sent));
            EXPECT_OK(worker.await(received));
            EXPECT_TRUE(holds(in.data, bytes, !is_first));
            side.meet();
        };
    };
    run(role(true), role(false));
}

} // namespace
