#include "harness.hpp"

namespace {

void wait_to_be_killed(Side &) {
    await_death();
}

TEST_P(Faults, AKilledPeerFailsPendingAndLaterCalls) {
    auto survivor = [](Side &side) {
        Buffer local(memory(), 8 * MiB, 1);
        auto remote = side.hear<rt_remote>();
        rt_request *send, *wait;
        rt_call send_call = into(&send), wait_call = into(&wait);
        ASSERT_OK(rt_send(side.peer, local.view(), &send_call));
        ASSERT_OK(rt_wait_notify(side.transport, side.peer, &wait_call, nullptr));
        side.kill_other();
        EXPECT_FAILS(finish(send), RT_PEER_FAILED, "peer");
        EXPECT_FAILS(finish(wait), RT_PEER_FAILED, "peer");
        EXPECT_EQ(rt_endpoint_status(side.peer), RT_PEER_FAILED);
        EXPECT_EQ(rt_read(side.peer, local.view(), remote, nullptr), RT_PEER_FAILED);
        rt_endpoint *again;
        EXPECT_EQ(rt_connect(side.transport, side.other_address.c_str(), nullptr, &again),
                  RT_PEER_FAILED);
        EXPECT_EQ(again, nullptr);
    };
    run(survivor, [](Side &side) {
        Buffer buffer(memory(), 100, 1);
        side.tell(buffer.remote());
        await_death();
    });
}

TEST_P(Faults, ConnectingToAStoppedPeerTimesOut) {
    auto connector = [](Side &side) {
        side.stop_other();
        rt_endpoint *second;
        rt_call brief = within(0.02);
        EXPECT_FAILS(rt_connect(side.transport, side.other_address.c_str(), &brief, &second),
                     RT_TIMEOUT, "timed out after 0.02 s");
        side.continue_other();
        EXPECT_OK(rt_connect(side.transport, side.other_address.c_str(), nullptr, &second));
        EXPECT_OK(rt_endpoint_status(side.peer));
    };
    run(connector, stand_by);
}

TEST_P(Faults, ClosingAbortsAConnectionInProgress) {
    auto connector = [](Side &side) {
        side.stop_other();
        rt_endpoint *second;
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_connect(side.transport, side.other_address.c_str(), &call, &second));
        side.transport.close();
        EXPECT_FAILS(finish(request), RT_ABORTED, "closed");
        side.kill_other();
    };
    run(connector, wait_to_be_killed);
}

TEST_P(Faults, AReadFromAStoppedPeerSucceedsOrNeverTouchesItsBufferAgain) {
    auto reader = [](Side &side) {
        Buffer local(memory(), MiB, 2);
        auto remote = side.hear<rt_remote>();
        side.stop_other();
        rt_call brief = within(0.02);
        rt_status status = rt_read(side.peer, local.view(), remote, &brief);
        EXPECT_TRUE(status == RT_TIMEOUT || (status == RT_OK && holds(local.data, MiB, 1)));
        EXPECT_EQ(rt_endpoint_status(side.peer), status);
        fill(local.data, MiB, 3);
        side.continue_other();

        // By the time that a later connection has been served, so has the old read.
        Buffer later(memory(), MiB, 2);
        EXPECT_OK(rt_read(side.transport.connect(side.other_address.c_str()), later.view(), remote,
                          nullptr));
        EXPECT_TRUE(holds(later.data, MiB, 1));
        EXPECT_TRUE(holds(local.data, MiB, 3));
        side.meet();
    };
    run(reader, [](Side &side) {
        Buffer buffer(memory(), MiB, 1);
        side.tell(buffer.remote());
        side.meet();
    });
}

// Starts a message too long to be buffered, and returns once the receiver has seen its envelope.
rt_request *start_long_message(Side &side, const Buffer &buffer) {
    rt_request *request;
    rt_call call = into(&request);
    EXPECT_OK(rt_send(side.peer, buffer.view(), &call));
    side.meet();
    return request;
}

void await_envelope(Side &side) {
    EXPECT_EQ(rt_recv(side.transport, side.peer, {}, nullptr, nullptr), RT_TRUNCATED);
    side.meet();
}

TEST_P(Faults, ASenderKilledInMidMessageFailsTheReceive) {
    auto receiver = [](Side &side) {
        Buffer local(memory(), 8 * MiB, 2);
        await_envelope(side);
        side.stop_other();
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_recv(side.transport, nullptr, local.view(), &call, nullptr));
        side.kill_other();
        EXPECT_FAILS(finish(request), RT_PEER_FAILED, "peer");
    };
    run(receiver, [](Side &side) {
        Buffer buffer(memory(), 8 * MiB, 1);
        start_long_message(side, buffer);
        await_death();
    });
}

TEST_P(Faults, AReceiveThatTimesOutInMidMessageBreaksBothEndpoints) {
    auto receiver = [](Side &side) {
        Buffer local(memory(), 8 * MiB, 2);
        await_envelope(side);
        side.stop_other();
        rt_call brief = within(0.02);
        EXPECT_EQ(rt_recv(side.transport, side.peer, local.view(), &brief, nullptr), RT_TIMEOUT);
        EXPECT_EQ(rt_endpoint_status(side.peer), RT_TIMEOUT);
        fill(local.data, local.bytes, 3);
        side.continue_other();
        side.meet();
        EXPECT_TRUE(holds(local.data, local.bytes, 3));
    };
    run(receiver, [](Side &side) {
        Buffer buffer(memory(), 8 * MiB, 1);
        EXPECT_EQ(finish(start_long_message(side, buffer)), RT_PEER_FAILED);
        side.meet();
    });
}

TEST_P(Faults, HalfAMessageIsNeverDelivered) {
    auto receiver = [](Side &side) {
        Buffer local(memory(), 8 * MiB, 2);
        await_envelope(side);
        ASSERT_TRUE(eventually([&] { return rt_endpoint_status(side.peer) != RT_OK; }));
        EXPECT_EQ(rt_recv(side.transport, side.peer, local.view(), nullptr, nullptr),
                  RT_PEER_FAILED);
    };
    run(receiver, [](Side &side) {
        Buffer buffer(memory(), 8 * MiB, 1);
        rt_request *request = start_long_message(side, buffer);
        side.transport.close();
        EXPECT_EQ(finish(request), RT_ABORTED);
    });
}

TEST_P(Faults, ASenderStoppedAmongShortMessagesHoldsUpNoOtherSender) {
    constexpr size_t bytes = RT_SHORT_MESSAGE_BYTES;
    auto receiver = [](Side &side) {
        Transport bystander(GetParam().provider);
        rt_endpoint *inwards = bystander.connect(rt_address(side.transport));
        Buffer local(memory(), bytes, 2);
        rt_arrival arrival{};
        for (int round = 0; round < 8; round++) {
            for (int message = 0; message <= round; message++) {
                ASSERT_OK(rt_recv(side.transport, nullptr, local.view(), nullptr, &arrival));
                ASSERT_TRUE(holds(local.data, bytes, 1));
            }
            side.stop_other();
            // Once its whole messages have been taken, the bystander has a word.
            bool has_spoken = false;
            for (arrival = {}; arrival.sender != rt_id(bystander);) {
                rt_request *request;
                rt_call call = into(&request);
                ASSERT_OK(rt_recv(side.transport, nullptr, local.view(), &call, &arrival));
                if (!has_spoken && rt_request_wait_for(request, 0.005) == RT_PENDING) {
                    ASSERT_OK(rt_send(inwards, {}, nullptr));
                    has_spoken = true;
                }
                ASSERT_OK(finish(request));
            }
            side.continue_other();
        }
        side.kill_other();
    };
    run(receiver, [](Side &side) {
        Buffer buffer(memory(), bytes, 1);
        while (rt_send(side.peer, buffer.view(), nullptr) == RT_OK) {
        }
        await_death();
    });
}

TEST_P(Faults, AWrongSecretOrVersionIsRefused) {
    auto stranger = [](Side &side) {
        rt_endpoint *peer;
        std::string address = side.other_address;
        char &digit = address[address.find(';') - 1];
        digit = digit == '0' ? '1' : '0';
        EXPECT_FAILS(rt_connect(side.transport, address.c_str(), nullptr, &peer), RT_ACCESS_DENIED,
                     "secret");
        address = "rt999" + side.other_address.substr(side.other_address.find(':'));
        EXPECT_FAILS(rt_connect(side.transport, address.c_str(), nullptr, &peer), RT_MISMATCH,
                     "wire version 999");
        EXPECT_OK(rt_send(side.peer, {}, nullptr));
    };
    run(stranger,
        [](Side &side) { EXPECT_OK(rt_recv(side.transport, side.peer, {}, nullptr, nullptr)); });
}

TEST_P(Faults, ClosingLeavesNoDescriptorOrThread) {
    auto use = [](Side &side) {
        Buffer local(memory(), 1000, 1);
        side.tell(local.remote());
        EXPECT_OK(rt_write_notify(side.peer, local.view(), side.hear<rt_remote>(), 0, nullptr));
        EXPECT_OK(rt_send(side.peer, {}, nullptr)); // never taken
        side.meet();
    };
    run(use, use); // makes the arena, which stays
    size_t descriptors = open_descriptors(), threads = thread_count();
    for (int round = 0; round < 3; round++)
        run(use, use);
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors; }));
    EXPECT_TRUE(eventually([&] { return thread_count() <= threads; }));
}

} // namespace
