// Hooks, the NaN check and counters.
#include "comms/harness/job.h"

#include <meshcomms/trace.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <thread>

#include <unistd.h>

namespace mctest {
namespace {

using std::string;
using std::to_string;

// Writes down all that its hooks see.
class Diary {
public:
    uint64_t attach(mc_comm *comm) {
        const mc_hooks hooks = {
            sizeof hooks,
            this,
            [](void *self, const mc_event *event) { of(self).note("before " + describe(*event)); },
            [](void *self, const mc_event *event, mc_status status) {
                of(self).note(string("after ") + event->function + " " + mc_status_name(status));
                mc_comm_dump(nullptr, nullptr); // must not cost the caller its own error
            },
            [](void *self, mc_comm *, mc_status) { of(self).note(mc_last_error()); },
            [](void *self) { of(self).note("release"); }};
        uint64_t id = 0;
        EXPECT_OK(mc_comm_add_hooks(comm, &hooks, &id));
        return id;
    }

    void note(const string &line) {
        const std::lock_guard<std::mutex> guard(lock_);
        lines_ += line + "; ";
    }

    string take() {
        const std::lock_guard<std::mutex> guard(lock_);
        return std::exchange(lines_, "");
    }

    static Diary &of(void *self) { return *static_cast<Diary *>(self); }

private:
    static string describe(const char *side, const mc_event_buffer *buffers, size_t count) {
        string text;
        for (size_t i = 0; i < count; i++)
            text += side + to_string(buffers[i].count) + "x" + mc_type_name(buffers[i].type) + "+" +
                    to_string(buffers[i].offset) + "@" + to_string(buffers[i].peer);
        return text;
    }

    static string describe(const mc_event &event) {
        return event.function + (event.collective ? " #" + to_string(event.collective) : "") +
               (event.peer >= 0 ? " peer " + to_string(event.peer) : "") +
               (event.tag >= 0 ? " tag " + to_string(event.tag) : "") +
               (event.op >= 0 ? string(" ") + mc_op_name(mc_op(event.op)) : "") +
               (event.asynchronous ? " later" : "") +
               describe(" in ", event.inputs, event.input_count) +
               describe(" out ", event.outputs, event.output_count);
    }

    std::mutex lock_;
    string lines_;
};

TEST(Hooks, SeeEveryKindOfCallWithItsBuffers) {
    Job(2).run([](Rank &self) {
        Diary diary;
        diary.attach(self.comm);
        const int other = 1 - self.rank;
        const string peer = to_string(other);
        int32_t in[9] = {}, out[9], exposed[4];
        const auto saw = [&](const string &function, const string &details) {
            EXPECT_EQ(diary.take(),
                      "before " + function + details + "; after " + function + " MC_OK; ");
        };
        ASSERT_OK(mc_reduce(self.comm, in, out, 3, MC_INT32, MC_MAX, 1, nullptr));
        saw("reduce",
            string(" #1 peer 1 max in 3xint32+0@-1") + (self.rank ? " out 3xint32+0@-1" : ""));
        const size_t counts[] = {2, 2}, displs[] = {6, 1};
        ASSERT_OK(mc_all_gather_v(self.comm, in, out, counts, displs, MC_INT32, nullptr));
        saw("all_gather_v", " #2 in 2xint32+0@-1 out 2xint32+6@0 out 2xint32+1@1");

        mc_persistent *persistent;
        mc_call recording = blocking();
        recording.persistent = &persistent;
        ASSERT_OK(mc_all_gather(self.comm, in, out, 4, MC_INT32, &recording));
        EXPECT_EQ(mc_all_gather(self.comm, nullptr, out, 4, MC_INT32, nullptr),
                  MC_INVALID_ARGUMENT);
        EXPECT_EQ(diary.take(), "");
        mc_request *request;
        const mc_call later = with_request(&request);
        ASSERT_OK(mc_start(persistent, &later));
        ASSERT_OK(finish(request));
        mc_persistent_free(persistent);
        saw("all_gather", " #3 later in 4xint32+0@-1 out 8xint32+0@-1");

        ASSERT_OK(mc_send(self.comm, in, 1, MC_INT32, other, 7, nullptr));
        saw("send", " peer " + peer + " tag 7 in 1xint32+0@" + peer);
        ASSERT_OK(
            mc_recv(self.comm, out, 1, MC_INT32, MC_ANY_SOURCE, MC_ANY_TAG, nullptr, nullptr));
        saw("recv", " out 1xint32+0@-1");
        const mc_message swap[] = {{MC_SEND, MC_INT8, in, 5, other, 0, nullptr},
                                   {MC_RECV, MC_INT8, out, 5, other, 0, nullptr}};
        ASSERT_OK(mc_batch(self.comm, swap, 2, nullptr));
        saw("batch", " in 5xint8+0@" + peer + " out 5xint8+0@" + peer);

        mc_window *window;
        ASSERT_OK(mc_window_create(self.comm, exposed, sizeof exposed, &window));
        saw("window_create", " #4");
        ASSERT_OK(mc_put(window, in, 2, MC_INT32, other, 0, &later));
        ASSERT_OK(finish(request));
        saw("put", " peer " + peer + " later in 2xint32+0@" + peer);
        ASSERT_OK(mc_get(window, out, 1, MC_INT32, other, 0, nullptr));
        saw("get", " peer " + peer + " out 1xint32+0@" + peer);
        ASSERT_OK(mc_signal(window, other, nullptr));
        saw("signal", " peer " + peer);
        ASSERT_OK(mc_wait_signal(window, other, nullptr));
        saw("wait_signal", " peer " + peer);
        ASSERT_OK(mc_window_free(window));
        saw("window_free", " #5");
        self.leave();
        EXPECT_EQ(diary.take(), "release; ");
    });
}

TEST(Hooks, NestInTheOrderOfAddingAndAfterSeesTheResult) {
    Job(2).run([](Rank &self) {
        struct Layer {
            string *order;
            char name;
        };
        string order;
        Layer layers[] = {{&order, 'a'}, {&order, 'b'}};
        for (Layer &layer : layers) {
            mc_hooks hooks = {sizeof hooks, &layer, nullptr, nullptr, nullptr, nullptr};
            hooks.before = [](void *context, const mc_event *event) {
                const Layer *own = static_cast<Layer *>(context);
                *own->order += own->name + to_string(event->id) + " ";
            };
            hooks.after = [](void *context, const mc_event *event, mc_status) {
                const Layer *own = static_cast<Layer *>(context);
                *own->order += own->name + to_string(event->id) + "=" +
                               to_string(*static_cast<const int *>(event->outputs->data)) + " ";
            };
            ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, nullptr));
        }
        int value = 10 + self.rank;
        for (int i = 0; i < 2; i++)
            ASSERT_OK(mc_all_reduce(self.comm, &value, &value, 1, MC_INT32, MC_SUM, nullptr));
        EXPECT_EQ(order, "a1 b1 b1=21 a1=21 a2 b2 b2=42 a2=42 ");
    });
}

TEST(Hooks, ThatAreRemovedStillFinishTheirCallsAndThenAreReleased) {
    Job(2).run([](Rank &self) {
        if (self.rank == 1) {
            self.meet();
            ASSERT_OK(mc_barrier(self.comm, nullptr));
            ASSERT_OK(mc_barrier(self.comm, nullptr));
            return;
        }
        Diary diary;
        const uint64_t id = diary.attach(self.comm);
        mc_request *request;
        mc_call call = with_request(&request);
        call.callback = [](void *context, mc_status) { Diary::of(context).note("callback"); };
        call.context = &diary;
        ASSERT_OK(mc_barrier(self.comm, &call));
        ASSERT_OK(mc_comm_remove_hooks(self.comm, id));
        EXPECT_TRUE(refused(mc_comm_remove_hooks(self.comm, id), {"id"}));
        EXPECT_EQ(diary.take(), "before barrier #1 later; ");
        self.meet();
        ASSERT_OK(finish(request));
        ASSERT_OK(mc_barrier(self.comm, nullptr));
        EXPECT_EQ(diary.take(), "after barrier MC_OK; release; callback; ");
    });
}

TEST(Hooks, ComeAndGoWhileAnotherThreadMakesCalls) {
    Job(1).run([](Rank &self) {
        static std::atomic<int> open, seen, released;
        const mc_hooks hooks = {sizeof hooks,
                                nullptr,
                                [](void *, const mc_event *) { open++, seen++; },
                                [](void *, const mc_event *, mc_status) { open--; },
                                nullptr,
                                [](void *) { released++; }};
        std::atomic<bool> done{false};
        std::thread caller([&] {
            while (!done)
                EXPECT_OK(mc_barrier(self.comm, nullptr));
        });
        int added = 0;
        for (uint64_t id; added < 2000 || seen < 100; added++) {
            EXPECT_OK(mc_comm_add_hooks(self.comm, &hooks, &id));
            EXPECT_OK(mc_comm_remove_hooks(self.comm, id));
        }
        done = true;
        caller.join();
        EXPECT_EQ(open, 0);
        EXPECT_EQ(released, added);
    });
}

TEST(Hooks, BeforeCanFailTheCallAndBrokenRunsOnceOnEveryRank) {
    Job(3).run([](Rank &self) {
        Diary diary;
        diary.attach(self.comm);
        mc_hooks veto = {sizeof veto, nullptr, nullptr, nullptr, nullptr, nullptr};
        veto.before = [](void *, const mc_event *event) { mc_comm_abort(event->comm, "vetoed"); };
        if (self.rank == 1) {
            ASSERT_OK(mc_comm_add_hooks(self.comm, &veto, nullptr));
        }
        self.meet();
        const string error = "\"world\" was aborted by rank 1: vetoed; ";
        if (self.rank < 2) {
            EXPECT_TRUE(fails(mc_barrier(self.comm, nullptr), MC_ABORTED, {"vetoed"}));
            EXPECT_TRUE(blames({1}));
            EXPECT_EQ(diary.take(), "before barrier #1; " + error + "after barrier MC_ABORTED; ");
            Callback callback;
            const mc_call call = callback.call();
            EXPECT_TRUE(fails(mc_send(self.comm, nullptr, 0, MC_INT8, 0, 0, &call), MC_ABORTED));
            EXPECT_EQ(diary.take(), "before send peer 0 tag 0 later; after send MC_ABORTED; ");
            EXPECT_EQ(callback.runs(), 0);
        }
        self.meet();
        self.leave();
        // The last rank may be on a host that the news has not reached.
        const string last = diary.take();
        if (self.rank < 2 || !across_hosts()) {
            EXPECT_EQ(last, (self.rank < 2 ? "" : error) + "release; ");
        }
    });
}

TEST(Hooks, CannotDestroyTheirCommunicator) {
    static int refusals;
    static const auto destroy = [](mc_comm *comm) {
        refusals += mc_comm_destroy(comm) == MC_INVALID_ARGUMENT;
    };
    Job(1).run([](Rank &self) {
        const mc_hooks hooks = {
            sizeof hooks,
            nullptr,
            [](void *, const mc_event *event) { destroy(event->comm); },
            [](void *, const mc_event *event, mc_status) { destroy(event->comm); },
            [](void *, mc_comm *comm, mc_status) { destroy(comm); },
            nullptr};
        ASSERT_OK(mc_comm_add_hooks(self.comm, &hooks, nullptr));
        EXPECT_OK(mc_barrier(self.comm, nullptr));
        EXPECT_OK(mc_comm_abort(self.comm, nullptr));
        EXPECT_EQ(refusals, 3);
    });
}

TEST(Hooks, BadArgumentsAreRefused) {
    Job(1).run([](Rank &self) {
        mc_hooks hooks = {};
        EXPECT_TRUE(refused(mc_comm_add_hooks(self.comm, &hooks, nullptr), {"size"}));
        EXPECT_TRUE(refused(mc_comm_add_hooks(self.comm, nullptr, nullptr), {"NULL"}));
        EXPECT_TRUE(refused(mc_comm_add_hooks(nullptr, &hooks, nullptr), {"NULL"}));
        EXPECT_TRUE(refused(mc_comm_check_nan(nullptr, 1), {"NULL"}));
        ASSERT_OK(mc_comm_check_nan(self.comm, 1));
        EXPECT_TRUE(refused(mc_comm_remove_hooks(self.comm, 0), {"id"}));
        mc_counters counters = {};
        double seconds;
        EXPECT_TRUE(refused(mc_comm_counters(self.comm, &counters), {"size"}));
        EXPECT_TRUE(refused(mc_comm_counters(self.comm, nullptr), {"NULL"}));
        EXPECT_TRUE(refused(mc_comm_waits(self.comm, &seconds, 0), {"capacity"}));
        EXPECT_TRUE(refused(mc_comm_waits(self.comm, nullptr, 1), {"NULL"}));
    });
}

TEST(NanCheck, EveryRankLearnsWhoseElementItWas) {
    Job(3).set("MESHCOMMS_CHECK_NAN", "on").run([](Rank &self) {
        mc_comm *child;
        ASSERT_OK(mc_comm_split(self.comm, 0, 0, nullptr, &child));
        self.meet();
        std::vector<float> values(5000, INFINITY);
        values[4097] = self.rank == 2 ? NAN : 1;
        EXPECT_TRUE(fails(mc_all_reduce(child, values.data(), values.data(), values.size(),
                                        MC_FLOAT32, MC_SUM, nullptr),
                          MC_ABORTED, {"element 4097", "float32", "all_reduce #1", "NaN"}));
        EXPECT_TRUE(blames({2}));
        self.meet();
        mc_comm_destroy(child);
    });
}

TEST(NanCheck, TellsTheLeastNanFromTheGreatestNumberOfEveryType) {
    const std::pair<mc_type, uint64_t> greatest[] = {
        {MC_FLOAT16, 0x7c00},     {MC_BFLOAT16, 0x7f80},
        {MC_FLOAT32, 0x7f800000}, {MC_FLOAT64, 0x7ff0000000000000},
        {MC_FLOAT8_E4M3, 0x7e},   {MC_FLOAT8_E5M2, 0x7c}};
    Job(1).run([&](Rank &) {
        constexpr size_t count = 531;
        for (const auto &entry : greatest) {
            const size_t size = mc_type_size(entry.first);
            for (const size_t index : {size_t{0}, size_t{301}, size_t{521}, count - 1}) {
                // Misaligned, of both signs, and followed by bytes that would be NaNs.
                std::vector<char> bytes(count * size + 16, '\xff');
                char *data = &bytes[1];
                const auto set = [&](size_t at, uint64_t bits) {
                    bits |= uint64_t{at % 2} << (8 * size - 1);
                    memcpy(data + at * size, &bits, size);
                };
                for (size_t at = 0; at < count; at++)
                    set(at, entry.second);
                mc_comm *comm;
                ASSERT_OK(mc_comm_create_local(1, nullptr, &comm));
                ASSERT_OK(mc_comm_check_nan(comm, 1));
                ASSERT_OK(mc_broadcast(comm, data, data, count, entry.first, 0, nullptr));
                set(index, entry.second + 1);
                ASSERT_OK(mc_broadcast(comm, data, data, count * size, MC_UINT8, 0, nullptr));
                EXPECT_TRUE(fails(mc_broadcast(comm, data, data, count, entry.first, 0, nullptr),
                                  MC_ABORTED, {"element " + to_string(index)}));
                mc_comm_destroy(comm);
            }
        }
    });
}

TEST(NanCheck, ReadsNeitherGapsNorOutputs) {
    Job(2).run([](Rank &self) {
        ASSERT_OK(mc_comm_check_nan(self.comm, 1));
        double in[] = {NAN, 1, NAN, NAN, 2, NAN}, out[] = {NAN, NAN};
        const size_t counts[] = {1, 1}, displs[] = {4, 1};
        const auto exchange = [&] {
            return mc_all_to_all_v(self.comm, in, counts, displs, out, counts, nullptr, MC_FLOAT64,
                                   nullptr);
        };
        ASSERT_OK(exchange());
        ASSERT_OK(mc_broadcast(self.comm, in + 1 - self.rank, out, 1, MC_FLOAT64, 0, nullptr));
        self.meet();
        in[4] = self.rank ? NAN : 2;
        EXPECT_TRUE(fails(exchange(), MC_ABORTED, {"rank 1", "element 4"}));
    });
}

TEST(NanCheck, CoversMessagesAndCanBeTurnedOff) {
    Job(1).set("MESHCOMMS_CHECK_NAN", "1").run([](Rank &self) {
        const float values[] = {0, NAN};
        ASSERT_OK(mc_comm_check_nan(self.comm, 1));
        ASSERT_OK(mc_comm_check_nan(self.comm, 0));
        ASSERT_OK(mc_send(self.comm, values, 2, MC_FLOAT32, 0, 0, nullptr));
        ASSERT_OK(mc_comm_check_nan(self.comm, 1));
        EXPECT_TRUE(fails(mc_send(self.comm, values, 2, MC_FLOAT32, 0, 0, nullptr), MC_ABORTED,
                          {"element 1", "send to rank 0"}));
    });
}

TEST(Counters, AddUpCallsBytesAndFailures) {
    Job(2).run([](Rank &self) {
        int32_t in[8] = {}, out[8];
        const size_t counts[] = {1, 1}, displs[] = {0, 7};
        ASSERT_OK(mc_all_gather(self.comm, in, out, 3, MC_INT32, nullptr));
        ASSERT_OK(mc_all_gather_v(self.comm, in, out, counts, displs, MC_INT32, nullptr));
        ASSERT_OK(mc_send(self.comm, in, 5, MC_INT32, self.rank, 0, nullptr));
        ASSERT_EQ(mc_recv(self.comm, out, 2, MC_INT32, self.rank, 0, nullptr, nullptr),
                  MC_TRUNCATED);
        ASSERT_EQ(mc_send(self.comm, in, 5, MC_INT32, 2, 0, nullptr), MC_INVALID_ARGUMENT);
        struct {
            mc_counters known;
            uint64_t newer;
        } counters = {{}, 7};
        counters.known.size = sizeof counters;
        ASSERT_OK(mc_comm_counters(self.comm, &counters.known));
        EXPECT_EQ(counters.known.calls, 4U);
        EXPECT_EQ(counters.known.collectives, 2U);
        EXPECT_EQ(counters.known.failures, 1U);
        EXPECT_EQ(counters.known.input_bytes, 12U + 4 + 20);
        EXPECT_EQ(counters.known.output_bytes, 24U + 8 + 8);
        EXPECT_EQ(counters.newer, 0U);
    });
}

// The straggler comes only once a peer has counted enough, so a loaded machine changes nothing.
void expect_straggler(Rank &self, const std::function<mc_status(const mc_call *)> &call) {
    constexpr double enough = 0.2;
    std::vector<double> seconds(self.size);
    self.meet();
    if (self.rank == 2) {
        self.await(0);
        ASSERT_OK(call(nullptr));
    } else {
        std::thread watching([&] {
            eventually([&] {
                EXPECT_OK(mc_comm_waits(self.comm, seconds.data(), seconds.size()));
                return seconds[2] >= enough || self.posts(0);
            });
            if (seconds[2] >= enough)
                self.post(0);
        });
        Callback callback;
        const mc_call later = callback.call();
        EXPECT_OK(call(self.rank ? &later : nullptr));
        if (self.rank) {
            EXPECT_OK(callback.wait());
        }
        watching.join();
    }
    mc_counters counters = {};
    counters.size = sizeof counters;
    ASSERT_OK(mc_comm_counters(self.comm, &counters));
    sleep_for(0.02);
    ASSERT_OK(mc_comm_waits(self.comm, seconds.data(), seconds.size()));
    EXPECT_EQ(seconds[self.rank], 0);
    for (const double one : seconds)
        EXPECT_LE(one, counters.waited) << "it went on counting";
}

TEST(Counters, ShowWhomACollectiveWaitsFor) {
    Job(3).run([](Rank &self) {
        int in[3] = {}, out[3];
        expect_straggler(self, [&](const mc_call *call) {
            return mc_all_to_all(self.comm, in, out, 1, MC_INT32, call);
        });
    });
}

TEST(Counters, ChargeAMessageToItsPeerAlone) {
    Job(3).run([](Rank &self) {
        char byte = 0;
        const mc_message both[] = {{MC_SEND, MC_INT8, &byte, 1, 0, 0, nullptr},
                                   {MC_SEND, MC_INT8, &byte, 1, 1, 0, nullptr}};
        expect_straggler(self, [&](const mc_call *call) {
            return self.rank == 2 ? mc_batch(self.comm, both, 2, call)
                                  : mc_recv(self.comm, &byte, 1, MC_INT8, 2, 0, nullptr, call);
        });
        double seconds[3];
        ASSERT_OK(mc_comm_waits(self.comm, seconds, 3));
        if (self.rank < 2) {
            EXPECT_EQ(seconds[0] + seconds[1], 0);
        }
    });
}

// Of the growth from each total to the next.
double median_step(std::vector<double> totals) {
    std::adjacent_difference(totals.begin(), totals.end(), totals.begin());
    std::sort(totals.begin(), totals.end());
    return totals[totals.size() / 2];
}

// By the median step, since in the totals one stall of any rank would outweigh the straggler.
TEST(Counters, ShowASteadyStragglerAsTheRankThatWaitsLeast) {
    Job(4).run([](Rank &self) {
        std::vector<double> totals, totals_for[4];
        double waited[4], awaited[4];
        int pid = getpid(), pids[4];
        ASSERT_OK(mc_all_gather(self.comm, &pid, pids, 1, MC_INT32, nullptr));
        for (int step = 0; step < 25; step++) {
            // A rank counts only once it has had a core, which on a loaded machine takes a while.
            if (self.rank == 3) {
                ASSERT_TRUE(eventually([&] { return std::all_of(pids, pids + 3, is_asleep); }));
                sleep_for(0.02);
            }
            ASSERT_OK(mc_barrier(self.comm, nullptr));
            mc_counters counters = {};
            counters.size = sizeof counters;
            ASSERT_OK(mc_comm_counters(self.comm, &counters));
            ASSERT_OK(mc_comm_waits(self.comm, awaited, 4));
            totals.push_back(counters.waited);
            for (int rank = 0; rank < 4; rank++)
                totals_for[rank].push_back(awaited[rank]);
        }
        const double usual = median_step(totals);
        std::transform(totals_for, totals_for + 4, awaited, median_step);
        ASSERT_OK(mc_all_gather(self.comm, &usual, waited, 1, MC_FLOAT64, nullptr));
        ASSERT_OK(mc_all_reduce(self.comm, awaited, awaited, 4, MC_FLOAT64, MC_SUM, nullptr));
        for (int rank = 0; rank < 3; rank++) {
            EXPECT_GT(waited[rank], waited[3]);
            if (!across_hosts()) {
                EXPECT_GT(awaited[3], awaited[rank]);
            }
        }
    });
}

} // namespace
} // namespace mctest
