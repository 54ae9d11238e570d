// A folder to save into, and states whose bits follow from a version.
#pragma once

#include "shard/arrays.h"
#include "steps.h"

#include <meshcomms/checkpoint.h>

#include <dirent.h>
#include <ftw.h>
#include <sys/stat.h>

namespace mctest {

using Names = std::vector<std::string>;

inline const std::string kIndex = "meshcomms.index.json";

inline std::function<int(const std::string &step, const std::string &name)> watcher;

inline void watch_steps(decltype(watcher) function) {
    watcher = std::move(function);
    before_step = [](const char *step, const char *name) { return watcher(step, name); };
}

class Folder {
public:
    Folder() : top(testing::TempDir() + "meshcomms-XXXXXX") {
        EXPECT_TRUE(mkdtemp(top.data()));
        path = top + "/a run/\u00e9tape";
    }
    Folder(const Folder &) = delete;
    ~Folder() {
        auto erase = [](const char *name, const struct stat *, int, FTW *) { return remove(name); };
        nftw(top.c_str(), erase, 8, FTW_DEPTH | FTW_PHYS);
    }

    // In order: the ranks' files, and then the index.
    Names names() const {
        dirent **entries = nullptr;
        const int count = scandir(path.c_str(), &entries, nullptr, alphasort);
        Names found;
        for (int i = 0; i < count; free(entries[i++]))
            if (entries[i]->d_name[0] != '.')
                found.emplace_back(entries[i]->d_name);
        free(static_cast<void *>(entries));
        return found;
    }

    std::string file(const std::string &name) const { return path + "/" + name; }

    size_t bytes_in(const std::string &name) const {
        struct stat facts = {};
        EXPECT_EQ(stat(file(name).c_str(), &facts), 0);
        return facts.st_size;
    }

    std::string top, path;
};

struct Array {
    std::string name;
    Shape shape;
    Sharding sharding;
    mc_type type = MC_FLOAT32;
};

inline Array split(const std::string &name, const Shape &shape, int ranks, int dimension,
                   mc_type type = MC_FLOAT32) {
    return {name, shape, on_mesh(shape, {{ranks, dimension}}), type};
}

inline mc_checkpoint_options defaults() {
    mc_checkpoint_options options{};
    options.size = sizeof options;
    return options;
}

// A rank's arrays, whose bits follow from a version, their names and their places.
class State {
public:
    State(const std::vector<Array> &described, int rank, Random *strides = nullptr)
        : described_(described) {
        options.rank = rank;
        for (const Array &array : described_)
            arrays.push_back(
                {array.name.c_str(), array.type, MC_MEMORY_HOST, array.sharding.get(),
                 locals.emplace_back(array.sharding, array.shape, rank, array.type, strides)
                     .get()});
    }

    const mc_state *filled(uint64_t version) {
        for (size_t i = 0; i < locals.size(); i++)
            locals[i].fill(values_of(i, version));
        step = std::to_string(version);
        value_ = {"step", step.c_str()};
        state_ = {arrays.data(), arrays.size(), &value_, 1};
        return &state_;
    }

    mc_status save(mc_comm *comm, const std::string &path, uint64_t version) {
        return mc_checkpoint_save(comm, path.c_str(), filled(version), &options);
    }

    mc_status load(mc_comm *comm, const std::string &path) {
        mc_checkpoint *checkpoint = nullptr;
        mc_status status = mc_checkpoint_open(comm, path.c_str(), nullptr, &checkpoint);
        if (status == MC_OK)
            status = mc_checkpoint_load(checkpoint, arrays.data(), arrays.size(), &options);
        const mc_checkpoint_value *value = mc_checkpoint_value_at(checkpoint, 0);
        step = value && value->text ? value->text : "";
        mc_checkpoint_close(checkpoint);
        return status;
    }

    // The version that loads, whole, or 0.
    uint64_t loaded_version(mc_comm *comm, const std::string &path) {
        const mc_status status = load(comm, path);
        if (status != MC_NOT_FOUND) {
            EXPECT_OK(status);
        }
        const uint64_t version = status == MC_OK ? std::stoul(step) : 0;
        if (version)
            expect_version(version);
        return version;
    }

    void expect_version(uint64_t version) const {
        for (size_t i = 0; i < locals.size(); i++)
            EXPECT_TRUE(locals[i].holds(values_of(i, version))) << described_[i].name;
    }

    std::deque<Local> locals;
    std::vector<mc_checkpoint_array> arrays;
    mc_checkpoint_options options = defaults();
    std::string step;

private:
    Values values_of(size_t array, uint64_t version) const {
        for (const unsigned char letter : described_[array].name)
            version = version * 31 + letter;
        return [=](size_t index, int) { return derive(version, index); };
    }

    const std::vector<Array> described_;
    mc_checkpoint_value value_{};
    mc_state state_{};
};

// A rank's file takes several writes.
inline std::vector<Array> model(int ranks, int dimension = 0) {
    return {split("w", {40, 2001}, ranks, dimension),
            split("b", {7}, ranks, MC_REPLICATED, MC_INT8)};
}

inline uint64_t version_in(const Folder &folder) {
    return State(model(1), 0).loaded_version(nullptr, folder.path);
}

inline void save_on_two(const Folder &folder, uint64_t version,
                        const std::vector<Array> &arrays = model(2)) {
    Job(2).run([&](Rank &self) {
        ASSERT_OK(State(arrays, self.rank).save(self.comm, folder.path, version));
    });
}

} // namespace mctest
