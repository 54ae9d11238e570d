#include "harness.hpp"

#include <atomic>
#include <cmath>
#include <deque>
#include <random>
#include <thread>

namespace {

template <class T>
rt_view view_of(T &value) {
    return {&value, sizeof value, nullptr};
}

std::vector<size_t> message_sizes() {
    std::vector<size_t> sizes = {0, 1, 56, 57, 64, 32 * KiB - 64, 32 * KiB, 256 * KiB, 3 * MiB + 1};
    std::mt19937 random(3);
    while (sizes.size() < 300)
        sizes.push_back(random() % (size_t{2} << random() % 17));
    return sizes;
}

TEST_P(Conformance, MessagesOfEverySizeArriveWholeAndInOrder) {
    auto sender = [](Side &side) {
        Buffer local(memory(), 4 * MiB, 1);
        size_t offset = 0;
        for (size_t bytes : message_sizes())
            ASSERT_OK(rt_send(side.peer, local.view(offset++, bytes), nullptr));
    };
    run(sender, [](Side &side) {
        Buffer local(memory(), 4 * MiB, 2);
        size_t offset = 0;
        for (size_t bytes : message_sizes()) {
            fill(local.data + 1 + bytes, 64, 2);
            rt_arrival arrival;
            ASSERT_OK(rt_recv(side.transport, offset % 2 ? side.peer : nullptr,
                              local.view(1, bytes + 64), nullptr, &arrival));
            EXPECT_EQ(arrival.bytes, bytes);
            EXPECT_EQ(arrival.sender, rt_endpoint_id(side.peer));
            EXPECT_TRUE(holds(local.data + 1, bytes, 1, offset++));
            EXPECT_TRUE(holds(local.data + 1 + bytes, 64, 2));
        }
    });
}

TEST_P(Conformance, ALongMessageIsLeftForALargerBuffer) {
    auto sender = [](Side &side) {
        Buffer local(memory(), MiB, 1);
        EXPECT_OK(rt_send(side.peer, local.view(), nullptr));
    };
    run(sender, [](Side &side) {
        Buffer local(memory(), MiB, 2);
        rt_arrival arrival{};
        EXPECT_FAILS(rt_recv(side.transport, side.peer, local.view(0, MiB - 1), nullptr, &arrival),
                     RT_TRUNCATED, "1048576");
        EXPECT_EQ(arrival.bytes, MiB);
        EXPECT_TRUE(holds(local.data, MiB, 2));
        EXPECT_OK(rt_recv(side.transport, side.peer, local.view(), nullptr, nullptr));
        EXPECT_TRUE(holds(local.data, MiB, 1));
    });
}

TEST_P(Conformance, MessagesCrossWhileNobodyWaits) {
    auto both = [](Side &side) {
        Buffer out(memory(), 3 * MiB, 1), in(memory(), 3 * MiB, 2);
        std::atomic<int> done{0};
        auto count = [](void *counter, rt_status status) {
            EXPECT_OK(status);
            ++*static_cast<std::atomic<int> *>(counter);
        };
        rt_call call{sizeof call, nullptr, 0, count, &done};
        ASSERT_OK(rt_send(side.peer, out.view(), &call));
        ASSERT_OK(rt_recv(side.transport, side.peer, in.view(), &call, nullptr));
        ASSERT_TRUE(eventually([&] { return done == 2; }));
        EXPECT_TRUE(holds(in.data, in.bytes, 1));
    };
    run(both, both);
}

TEST_P(Conformance, NoWakeUpIsLostAroundTheMomentOfFallingAsleep) {
    auto player = [](bool serves) {
        return [=](Side &side) {
            std::mt19937 random(serves);
            for (int turn = 0; turn < 600; turn++) {
                int ball = turn;
                if (turn % 2 == serves) {
                    ASSERT_OK(rt_recv(side.transport, side.peer, view_of(ball), nullptr, nullptr));
                    ASSERT_EQ(ball, turn);
                    continue;
                }
                auto until =
                    std::chrono::steady_clock::now() + std::chrono::microseconds(random() % 90);
                while (std::chrono::steady_clock::now() < until)
                    continue;
                ASSERT_OK(rt_send(side.peer, view_of(ball), nullptr));
            }
        };
    };
    run(player(true), player(false));
}

TEST_P(Conformance, AReceiveFromOnePeerSkipsTheOthers) {
    auto receiver = [](Side &side) {
        Transport third(GetParam().provider);
        int value = 3;
        ASSERT_OK(rt_send(third.connect(rt_address(side.transport)), view_of(value), nullptr));
        side.meet();
        ASSERT_OK(rt_recv(side.transport, side.peer, view_of(value), nullptr, nullptr));
        EXPECT_EQ(value, 2);
        rt_arrival arrival;
        ASSERT_OK(rt_recv(side.transport, nullptr, view_of(value), nullptr, &arrival));
        EXPECT_EQ(value, 3);
        EXPECT_EQ(arrival.sender, rt_id(third));
    };
    run(receiver, [](Side &side) {
        int value = 2;
        side.meet();
        EXPECT_OK(rt_send(side.peer, view_of(value), nullptr));
    });
}

TEST_P(Conformance, ReceivesAreServedInTheOrderOfPosting) {
    constexpr int count = 200;
    auto receiver = [](Side &side) {
        std::vector<int> values(count, -1);
        std::vector<rt_request *> requests(count);
        for (int i = 0; i < count; i++) {
            rt_call call = into(&requests[i]);
            ASSERT_OK(rt_recv(side.transport, i % 3 ? side.peer : nullptr, view_of(values[i]),
                              &call, nullptr));
        }
        EXPECT_EQ(rt_request_test(requests[0]), RT_PENDING);
        EXPECT_EQ(rt_request_wait_for(requests[0], 0.002), RT_PENDING);
        side.meet();
        for (int i = count; i-- > 0;) {
            EXPECT_OK(finish(requests[i]));
            EXPECT_EQ(values[i], i);
        }
    };
    run(receiver, [](Side &side) {
        side.meet();
        for (int i = 0; i < count; i++)
            ASSERT_OK(rt_send(side.peer, view_of(i), nullptr));
    });
}

TEST_P(Conformance, EachSendersMessagesGoToTheReceivesThatNameIt) {
    constexpr int senders = 3, count = 100;
    auto receiver = [](Side &side) {
        std::deque<Transport> others;
        std::vector<rt_endpoint *> inwards, outwards;
        for (int i = 0; i < senders; i++) {
            inwards.push_back(
                others.emplace_back(GetParam().provider).connect(rt_address(side.transport)));
            outwards.push_back(side.transport.connect(rt_address(others.back())));
        }
        // Sends and receives come in any order, and some receives time out among the others.
        std::mt19937 random(5);
        std::vector<int> values(senders * count, -1), sent(senders), posted(senders);
        std::vector<rt_request *> requests(values.size());
        rt_call brief = within(1e-4);
        for (size_t left = 2 * values.size(); left > 0;) {
            int from = random() % senders, value = from * count + sent[from];
            int slot = from * count + posted[from];
            if (random() % 2 && sent[from] < count) {
                ASSERT_OK(rt_send(inwards[from], view_of(value), nullptr));
                sent[from]++, left--;
            } else if (posted[from] < count) {
                if (posted[from] >= sent[from] && random() % 8 == 0) {
                    ASSERT_EQ(rt_recv(side.transport, outwards[from], {}, &brief, nullptr),
                              RT_TIMEOUT);
                }
                rt_call call = into(&requests[slot]);
                ASSERT_OK(
                    rt_recv(side.transport, outwards[from], view_of(values[slot]), &call, nullptr));
                posted[from]++, left--;
            }
        }
        for (int i = 0; i < senders * count; i++) {
            EXPECT_OK(finish(requests[i]));
            EXPECT_EQ(values[i], i);
        }
    };
    run(receiver, stand_by);
}

TEST_P(Conformance, AnIdleReceiveTimesOutWithoutHarm) {
    auto receiver = [](Side &side) {
        int value = 0;
        rt_call brief = within(0.005);
        EXPECT_FAILS(rt_recv(side.transport, side.peer, view_of(value), &brief, nullptr),
                     RT_TIMEOUT, "a message from peer");
        EXPECT_FAILS(rt_wait_notify(side.transport, nullptr, &brief, nullptr), RT_TIMEOUT,
                     "a notification from any peer");
        EXPECT_OK(rt_endpoint_status(side.peer));
        side.meet();
        rt_call endless = within(INFINITY);
        EXPECT_OK(rt_recv(side.transport, side.peer, view_of(value), &endless, nullptr));
        EXPECT_EQ(value, 5);
    };
    run(receiver, [](Side &side) {
        int value = 5;
        side.meet();
        EXPECT_OK(rt_send(side.peer, view_of(value), nullptr));
    });
}

TEST_P(Conformance, WhatWasSentOutlivesItsSender) {
    auto receiver = [](Side &side) {
        ASSERT_TRUE(eventually([&] { return rt_endpoint_status(side.peer) == RT_PEER_FAILED; }));
        int value = -1;
        for (int i = 0; i < 10; i++) {
            ASSERT_OK(rt_recv(side.transport, side.peer, view_of(value), nullptr, nullptr));
            EXPECT_EQ(value, i);
        }
        EXPECT_FAILS(rt_recv(side.transport, side.peer, view_of(value), nullptr, nullptr),
                     RT_PEER_FAILED, "closed");
        rt_arrival arrival;
        EXPECT_OK(rt_wait_notify(side.transport, side.peer, nullptr, &arrival));
        EXPECT_EQ(arrival.value, 77U);
        EXPECT_EQ(rt_wait_notify(side.transport, side.peer, nullptr, &arrival), RT_PEER_FAILED);
    };
    run(receiver, [](Side &side) {
        for (int i = 0; i < 10; i++)
            ASSERT_OK(rt_send(side.peer, view_of(i), nullptr));
        EXPECT_OK(rt_write_notify(side.peer, {}, {}, 77, nullptr));
        side.transport.close();
    });
}

TEST_P(Conformance, SendersWaitOnceTooMuchIsUntaken) {
    constexpr uint32_t count = 5000;
    auto sender = [](Side &side) {
        Buffer local(memory(), count + 4 * KiB, 1);
        std::vector<rt_request *> requests(2 * count);
        for (uint32_t i = 0; i < count; i++) {
            rt_call send = into(&requests[2 * i]), notify = into(&requests[2 * i + 1]);
            ASSERT_OK(rt_send(side.peer, local.view(i, 4 * KiB), &send));
            ASSERT_OK(rt_write_notify(side.peer, {}, {}, i, &notify));
        }
        EXPECT_EQ(rt_request_wait_for(requests[2 * count - 2], 0.005), RT_PENDING);
        EXPECT_EQ(rt_request_test(requests[2 * count - 1]), RT_PENDING);
        rt_call brief = within(0.005); // never begins, so it harms nothing
        EXPECT_EQ(rt_send(side.peer, local.view(0, 1), &brief), RT_TIMEOUT);
        side.meet();
        for (rt_request *request : requests)
            EXPECT_OK(finish(request));
    };
    run(sender, [](Side &side) {
        side.meet();
        Buffer local(memory(), 4 * KiB, 2);
        for (uint32_t i = 0; i < count; i++) {
            rt_arrival arrival;
            ASSERT_OK(rt_recv(side.transport, side.peer, local.view(), nullptr, nullptr));
            ASSERT_TRUE(holds(local.data, local.bytes, 1, i));
            ASSERT_OK(rt_wait_notify(side.transport, side.peer, nullptr, &arrival));
            ASSERT_EQ(arrival.value, i);
        }
    });
}

TEST_P(Conformance, AnUntakenMessageHoldsUpNoNotificationAndNoOtherEndpoint) {
    auto sender = [](Side &side) {
        Buffer local(memory(), 600 * KiB, 1);
        rt_endpoint *second = side.transport.connect(side.other_address.c_str());
        rt_request *send;
        rt_call call = into(&send), patient = within(10);
        ASSERT_OK(rt_send(side.peer, local.view(), &call));
        EXPECT_OK(rt_write_notify(side.peer, {}, {}, 1, &patient));
        EXPECT_OK(rt_send(second, local.view(0, 8), &patient));
        side.meet();
        EXPECT_OK(finish(send));
    };
    run(sender, [](Side &side) {
        side.meet();
        Buffer local(memory(), 600 * KiB, 2);
        EXPECT_OK(rt_wait_notify(side.transport, side.peer, nullptr, nullptr));
        for (int i = 0; i < 2; i++)
            EXPECT_OK(rt_recv(side.transport, side.peer, local.view(), nullptr, nullptr));
    });
}

TEST_P(Conformance, NotificationsFollowTheirWritesInOrder) {
    constexpr size_t rounds = 6, bytes = 700 * KiB;
    auto writer = [](Side &side) {
        Buffer local(memory(), rounds * bytes, 2);
        auto remote = side.hear<rt_remote>();
        rt_remote wrong = remote;
        wrong.key[0] ^= 2;
        EXPECT_EQ(rt_write_notify(side.peer, local.view(), wrong, 99, nullptr), RT_ACCESS_DENIED);
        rt_request *requests[rounds];
        for (size_t i = 0; i < rounds; i++) {
            rt_call call = into(&requests[i]);
            ASSERT_OK(rt_write_notify(side.peer, local.view(i * bytes, i % 2 ? 0 : bytes),
                                      part(remote, i * bytes, bytes), i, &call));
        }
        for (rt_request *request : requests)
            EXPECT_OK(finish(request));
    };
    run(writer, [](Side &side) {
        Buffer buffer(memory(), rounds * bytes, 1);
        side.tell(buffer.remote());
        for (size_t i = 0; i < rounds; i++) {
            rt_arrival arrival;
            ASSERT_OK(rt_wait_notify(side.transport, side.peer, nullptr, &arrival));
            EXPECT_EQ(arrival.value, i);
            EXPECT_EQ(arrival.bytes, i % 2 ? 0 : bytes);
            EXPECT_TRUE(holds(buffer.data + i * bytes, bytes, i % 2 ? 1 : 2, i * bytes));
        }
    });
}

TEST_P(Conformance, AbortEndsBlockedAndLaterCalls) {
    auto aborter = [](Side &side) {
        Buffer local(memory(), 8 * MiB, 1);
        rt_request *send;
        rt_call call = into(&send);
        ASSERT_OK(rt_send(side.peer, local.view(), &call));
        std::thread blocked([&] {
            EXPECT_FAILS(rt_wait_notify(side.transport, side.peer, nullptr, nullptr), RT_ABORTED,
                         "aborted");
        });
        EXPECT_EQ(rt_request_wait_for(send, 0.005), RT_PENDING);
        EXPECT_OK(rt_abort(side.peer));
        blocked.join();
        EXPECT_FAILS(finish(send), RT_ABORTED, "aborted");
        EXPECT_EQ(rt_endpoint_status(side.peer), RT_ABORTED);
        EXPECT_EQ(rt_send(side.peer, {}, &call), RT_ABORTED);
        EXPECT_EQ(send, nullptr);
        EXPECT_OK(rt_disconnect(side.peer));

        // The other direction is unharmed.
        side.meet();
        EXPECT_OK(rt_wait_notify(side.transport, nullptr, nullptr, nullptr));
    };
    run(aborter, [](Side &side) {
        side.meet();
        EXPECT_OK(rt_write_notify(side.peer, {}, {}, 0, nullptr));
    });
}

TEST_P(Conformance, ARequestOutlivesItsTransport) {
    auto closer = [](Side &side) {
        rt_request *request;
        int runs = 0;
        auto count = [](void *counter, rt_status status) {
            EXPECT_FAILS(status, RT_ABORTED, "closed");
            ++*static_cast<int *>(counter);
        };
        rt_call call{sizeof call, &request, 0, count, &runs};
        ASSERT_OK(rt_wait_notify(side.transport, side.peer, &call, nullptr));
        rt_request_free(request); // the call goes on
        ASSERT_OK(rt_wait_notify(side.transport, nullptr, &call, nullptr));
        side.transport.close();
        EXPECT_EQ(runs, 2);
        EXPECT_FAILS(rt_request_test(request), RT_ABORTED, "closed");
        EXPECT_FAILS(finish(request), RT_ABORTED, "closed");
    };
    run(closer, stand_by);
}

TEST_P(Conformance, EndpointsKnowTheirPathAndPeer) {
    auto both = [](Side &side) {
        side.tell(rt_id(side.transport));
        EXPECT_EQ(rt_endpoint_id(side.peer), side.hear<uint64_t>());
        EXPECT_EQ(rt_endpoint_provider(side.peer), GetParam().provider);

        rt_endpoint *self;
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_connect(side.transport, rt_address(side.transport), &call, &self));
        ASSERT_OK(finish(request));
        int sent = 4, received = 0;
        EXPECT_OK(rt_send(self, view_of(sent), nullptr));
        EXPECT_OK(rt_recv(side.transport, self, view_of(received), nullptr, nullptr));
        EXPECT_EQ(received, sent);
    };
    run(both, both);
}

} // namespace
