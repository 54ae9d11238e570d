// Trainers and servers for tests of weight sync. A job's first ranks are trainers and the rest
// servers, and the two groups share nothing but the publisher's address.
#pragma once

#include "arrays.h"
#include "comms/harness/sandbox.h"

#include <array>

namespace mctest {

enum Event {
    kAddress,
    kSubscribed,
    kPublished,
    kDone,
    kStruck,
};

struct Weight {
    std::string name;
    Shape shape;
    Sharding on_trainers, on_servers;
    mc_type trained = MC_FLOAT32, published = MC_FLOAT32, served = MC_FLOAT32;
};

// Floats that need rounding, and that differ from version to version everywhere.
inline Values values_of(uint64_t version, mc_type type) {
    return [=](size_t index, int) {
        const double value = static_cast<double>(derive(version, index) % 1000003) / 1024;
        return encode(value, type);
    };
}

class Member {
public:
    Member(Rank &rank, mc_comm *group, const std::vector<Weight> &weights, bool trains,
           char *address)
        : self(rank), comm(group), address_(address) {
        Random strides(self.rank);
        for (const Weight &weight : weights) {
            const Sharding &sharding = trains ? weight.on_trainers : weight.on_servers;
            listed.push_back(
                {weight.name.c_str(), trains ? weight.published : weight.served, sharding.get()});
            types_.push_back(trains ? weight.trained : weight.served);
            views.push_back(
                locals.emplace_back(sharding, weight.shape, mc_rank(comm), types_.back(), &strides)
                    .get());
        }
    }
    ~Member() {
        mc_subscriber_close(subscriber);
        mc_publisher_close(publisher);
    }
    Member(const Member &) = delete;
    Member &operator=(const Member &) = delete;

    mc_status open_publisher() {
        const mc_publisher_options options = {sizeof options, MC_MEMORY_HOST, 0, traits.data()};
        const mc_status status =
            traits.empty() ? mc_publisher_create(comm, listed.data(), listed.size(), &publisher)
                           : mc_publisher_create_with(comm, listed.data(), listed.size(), &options,
                                                      &publisher);
        if (status == MC_OK && mc_rank(comm) == mc_size(comm) - 1) {
            snprintf(address_, kAddressBytes, "%s", mc_publisher_address(publisher));
            self.post(kAddress);
        }
        return status;
    }

    void train(uint64_t version) {
        for (size_t i = 0; i < locals.size(); i++)
            locals[i].fill(values_of(version, types_[i]));
    }

    mc_status publish(uint64_t version) {
        train(version);
        return mc_publish(publisher, version, views.data());
    }

    mc_status subscribe(bool together = false, double timeout = 0) {
        self.await(kAddress);
        const mc_subscriber_options options = {sizeof options,
                                               together ? comm : nullptr,
                                               timeout,
                                               mc_rank(comm),
                                               0,
                                               traits.empty() ? nullptr : traits.data(),
                                               cast,
                                               0};
        return mc_subscriber_create(address_, listed.data(), listed.size(), &options, &subscriber);
    }

    mc_status pull(uint64_t min_version, double wait = kLongTimeout) {
        return mc_pull(subscriber, min_version, wait, views.data(), &result);
    }

    AssertionResult holds(uint64_t version) const {
        for (size_t i = 0; i < locals.size(); i++)
            if (AssertionResult held = locals[i].holds(values_of(version, types_[i])); !held)
                return held << " in weight " << i;
        return testing::AssertionSuccess();
    }

    static constexpr size_t kAddressBytes = 2048;
    Rank &self;
    mc_comm *comm;
    std::vector<mc_weight> listed;
    std::vector<mc_traits> traits;
    uint32_t cast = 0;
    std::deque<Local> locals;
    std::vector<mc_local> views;
    mc_publisher *publisher = nullptr;
    mc_subscriber *subscriber = nullptr;
    mc_pull_result result = {};

private:
    char *address_;
    std::vector<mc_type> types_;
};

using Role = std::function<void(Member &)>;

inline void run(int trainers, int servers, const std::vector<Weight> &weights, const Role &train,
                const Role &serve, const char *log_level = nullptr, const char *deltas = nullptr) {
    const Shared<std::array<char, Member::kAddressBytes>> address;
    Job job(trainers + servers);
    if (log_level)
        job.set("MESHCOMMS_LOG", log_level);
    if (deltas)
        job.set("MESHCOMMS_DELTAS", deltas);
    job.run([&](Rank &self) {
        const bool trains = self.rank < trainers;
        mc_comm *group = nullptr;
        ASSERT_OK(mc_comm_split(self.comm, trains, 0, nullptr, &group));
        self.meet();
        self.leave();
        self.comm = group;
        Member member(self, group, weights, trains, address->data());
        (trains ? train : serve)(member);
    });
}

inline Role publishing_once(int servers) {
    return [=](Member &trainer) {
        ASSERT_OK(trainer.open_publisher());
        ASSERT_OK(trainer.publish(1));
        trainer.self.post(kPublished);
        trainer.self.await(kDone, servers);
    };
}

inline std::vector<Weight> rows(const Shape &shape, int trainers, int servers, int served_by = 0) {
    return {{"w", shape, on_mesh(shape, {{trainers, 0}}), on_mesh(shape, {{servers, served_by}})}};
}

} // namespace mctest
