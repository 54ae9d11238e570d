// The chaos run: see docs/reliability.md.
#include "round.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <sstream>

#include <malloc.h>
#include <unistd.h>

namespace mctest::chaos {
namespace {

constexpr int kSkipped = 77;
constexpr const char *kUsage = R"(usage: chaos [OPTION VALUE]...
       chaos --merge FILE...   prints one table of the records in the files
       chaos --plants          shows that each planted flaw is caught
  --on LIST      providers, taken in turn: shm, tcp, mixed, ucx, verbs (shm,tcp,mixed)
  --fault NAME   only kill, stop, absent, cut, abort or mismatch
  --seed N       of the first round (1)
  --rounds N     (100)
  --seconds S    after which no more rounds begin
  --jobs N       rounds at a time (16)
  --timeout S    of calls, where only a deadline can find the fault (1)
  --slack S      past its bound, at which an error fails its round (10)
  --record FILE  appends a line for each round
)";

struct Options {
    std::vector<Provider> providers = {Provider::shm, Provider::tcp, Provider::mixed};
    Setting setting;
    uint64_t seed = 1, rounds = 100;
    size_t jobs = 16;
    double seconds = INFINITY;
    std::string record;
};

template <class Names>
int index_of(const Names &names, const std::string &name) {
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end())
        throw std::invalid_argument("no such provider or fault: " + name);
    return static_cast<int>(found - names.begin());
}

double positive(const std::string &option, const std::string &value) {
    char *end = nullptr;
    const double number = strtod(value.c_str(), &end);
    if (*end || !(number > 0 && number < 1e15))
        throw std::invalid_argument(option + " needs a positive number, not " + value);
    return number;
}

Options parse(const std::vector<std::string> &words) {
    Options options;
    for (size_t at = 0; at < words.size(); at += 2) {
        const std::string &option = words[at];
        if (at + 1 == words.size())
            throw std::invalid_argument(option + " needs a value");
        const std::string &value = words[at + 1];
        if (option == "--on") {
            options.providers.clear();
            std::istringstream list(value + ",");
            for (std::string name; std::getline(list, name, ',');)
                options.providers.push_back(static_cast<Provider>(index_of(kProviderNames, name)));
        } else if (option == "--fault") {
            options.setting.fault = static_cast<Fault>(index_of(kFaultNames, value));
        } else if (option == "--seed") {
            options.seed = static_cast<uint64_t>(positive(option, value));
        } else if (option == "--rounds") {
            options.rounds = static_cast<uint64_t>(positive(option, value));
        } else if (option == "--jobs") {
            options.jobs = std::max<size_t>(static_cast<size_t>(positive(option, value)), 1);
        } else if (option == "--seconds") {
            options.seconds = positive(option, value);
        } else if (option == "--timeout") {
            options.setting.timeout = positive(option, value);
        } else if (option == "--slack") {
            options.setting.slack = positive(option, value);
        } else if (option == "--record") {
            options.record = value;
        } else {
            throw std::invalid_argument("no such option: " + option);
        }
    }
    if (options.setting.fault == Fault::cut &&
        std::count(options.providers.begin(), options.providers.end(), Provider::shm))
        throw std::invalid_argument("shm has no link to cut");
    return options;
}

// Runs each round in a process of its own, several at a time.
void run_all(const Options &options, const std::function<Plan(uint64_t)> &plan_of,
             const std::function<void(const Plan &, const Verdict &)> &report) {
    struct Round {
        explicit Round(Plan given)
            : plan(std::move(given)), child([&] { run_round(plan, *verdict); }) {}
        Plan plan;
        Shared<Verdict> verdict;
        Child child;
    };
    std::list<Round> running;
    const double end = now() + options.seconds;
    for (uint64_t next = 0;;) {
        if (next < options.rounds && running.size() < options.jobs && now() < end) {
            running.emplace_back(plan_of(next++));
            // Rounds that all began at once would starve each other.
            sleep_for(next < options.jobs ? 0.03 : 0);
            continue;
        }
        if (running.empty())
            return;
        auto ended = running.end();
        const auto any_has_ended = [&] {
            ended = std::find_if(running.begin(), running.end(),
                                 [](Round &round) { return round.child.has_ended(); });
            return ended != running.end();
        };
        eventually(any_has_ended, INFINITY);
        const Plan &plan = ended->plan;
        Verdict &verdict = *ended->verdict;
        verdict.record.seed = plan.seed;
        verdict.record.provider = static_cast<int>(plan.setting.provider);
        verdict.record.fault = static_cast<int>(plan.fault);
        verdict.record.bound = plan.bound();
        report(plan, verdict);
        running.erase(ended);
    }
}

void print_failure(const Plan &plan, const Verdict &verdict) {
    std::cout << "FAILED: " << plan.describe() << "\n"
              << verdict.complaints << "replay: chaos --on "
              << kProviderNames[verdict.record.provider] << " --fault "
              << kFaultNames[verdict.record.fault] << " --timeout " << plan.setting.timeout
              << " --rounds 1 --seed " << plan.seed << "\n\n";
}

int run(const Options &options) {
    std::ofstream file;
    if (!options.record.empty() && !(file = std::ofstream(options.record, std::ios::app)))
        throw std::runtime_error("cannot write to " + options.record);
    std::vector<Record> records;
    std::map<std::string, int> skips;
    int reruns = 0;
    const auto plan_of = [&](uint64_t round) {
        Setting setting = options.setting;
        setting.provider = options.providers[round % options.providers.size()];
        return Plan(options.seed + round, setting);
    };
    run_all(options, plan_of, [&](const Plan &plan, const Verdict &verdict) {
        if (verdict.is_skipped)
            return void(skips[verdict.complaints]++);
        reruns += verdict.reruns > 0;
        if (!verdict.record.has_passed)
            print_failure(plan, verdict);
        records.push_back(verdict.record);
        write(file, verdict.record);
        file.flush();
    });
    for (const auto &[reason, count] : skips)
        std::cout << "skipped " << count << " rounds: " << reason;
    if (records.empty())
        return kSkipped;
    print_table(records);
    std::cout << reruns << " rounds were run again after a stall\n";
    return !std::all_of(records.begin(), records.end(),
                        [](const Record &record) { return record.has_passed; });
}

int check_plants() {
    // What the complaint must say, in the order of Plant.
    constexpr std::array kComplaints = {
        "wrong values",         "a guard byte",       "buffer changed",   "wrong culprits",
        "wrong status",         "no error, although", "came late",        "different members",
        "behind: a descriptor", "behind: a mapping",  "behind: a thread", "behind: a file",
        "behind: a process"};
    static_assert(kComplaints.size() == static_cast<size_t>(Plant::process));
    // A round in which every one of them has a chance to act.
    Setting setting{Provider::shm, Fault::kill, 1, 10, Plant::none};
    const auto suits = [](const Plan &plan) {
        return plan.size > 2 && plan.aims && plan.moment == 0 && plan.shrinks &&
               plan.second_victim < 0 && plan.workloads.size() > 1 &&
               !plan.workloads.back().is_hit &&
               plan.step(static_cast<int>(plan.workloads.size()) - 1, 0, 0).kind ==
                   Step::Kind::messages;
    };
    uint64_t seed = 1;
    while (!suits(Plan(seed, setting)))
        seed++;
    const auto plan_of = [&](uint64_t round) {
        setting.plant = static_cast<Plant>(round + 1);
        const bool waits = setting.plant == Plant::late_error || setting.plant >= Plant::descriptor;
        setting.slack = waits ? 0.05 : 10;
        return Plan(seed, setting);
    };
    int missed = 0;
    Options options;
    options.rounds = kComplaints.size();
    run_all(options, plan_of, [&](const Plan &plan, const Verdict &verdict) {
        const char *wanted = kComplaints[static_cast<int>(plan.setting.plant) - 1];
        const bool is_caught = !verdict.record.has_passed && strstr(verdict.complaints, wanted);
        printf("%s: %s\n",
               is_caught            ? "caught"
               : verdict.is_skipped ? "skipped"
                                    : "MISSED",
               wanted);
        if (!is_caught)
            printf("%s", verdict.complaints);
        missed += !is_caught && !verdict.is_skipped;
    });
    return missed > 0;
}

int merge(const std::vector<std::string> &paths) {
    std::vector<Record> records;
    for (const std::string &path : paths) {
        std::ifstream file(path);
        if (!file)
            throw std::runtime_error("cannot read " + path);
        const std::vector<Record> more = read_records(file);
        records.insert(records.end(), more.begin(), more.end());
    }
    print_table(records);
    return 0;
}

} // namespace
} // namespace mctest::chaos

int main(int count, char **arguments) {
    using namespace mctest::chaos;
    // Otherwise every long buffer is faulted in afresh, which takes most of a round's time.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    try {
        const std::vector<std::string> words(arguments + 1, arguments + count);
        if (count > 1 && words[0] == "--merge")
            return merge({words.begin() + 1, words.end()});
        return count == 2 && words[0] == "--plants" ? check_plants() : run(parse(words));
    } catch (const std::exception &error) {
        fprintf(stderr, "chaos: %s\n%s", error.what(), kUsage);
        return 2;
    }
}
