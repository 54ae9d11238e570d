#include "outcome.h"

#include "job.h"

#include <algorithm>
#include <cctype>

namespace mctest {
namespace {

using testing::AssertionFailure;
using testing::AssertionSuccess;

bool in_word(char c) {
    return isalnum(static_cast<unsigned char>(c)) || c == '_';
}

} // namespace

bool mentions(const std::string &text, const std::string &word) {
    if (const size_t bar = word.find('|'); bar != std::string::npos)
        return mentions(text, word.substr(0, bar)) || mentions(text, word.substr(bar + 1));
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
        if ((at == 0 || !in_word(text[at - 1])) && !in_word(text[at + word.size()]))
            return true;
    return false;
}

AssertionResult succeeded(mc_status status) {
    if (status == MC_OK)
        return AssertionSuccess();
    return AssertionFailure() << mc_status_name(status) << ": " << mc_last_error();
}

AssertionResult fails(mc_status status, mc_status expected, Words words) {
    const std::string message = status == MC_OK ? "" : mc_last_error();
    if (status != expected)
        return AssertionFailure() << "expected " << mc_status_name(expected) << ", got "
                                  << mc_status_name(status) << ": " << message;
    if (message.empty())
        return AssertionFailure() << mc_status_name(status) << " came with no message";
    for (const std::string &word : words)
        if (!mentions(message, word))
            return AssertionFailure() << "no \"" << word << "\" in: " << message;
    return AssertionSuccess();
}

AssertionResult refused(mc_status status, Words words) {
    return fails(status, MC_INVALID_ARGUMENT, words);
}

AssertionResult blames(const std::vector<int> &ranks) {
    const std::string message = mc_last_error();
    std::vector<int> culprits(mc_last_culprits(nullptr, 0));
    mc_last_culprits(culprits.data(), culprits.size());
    if (culprits != ranks)
        return AssertionFailure() << "the culprits are " << testing::PrintToString(culprits)
                                  << ", not " << testing::PrintToString(ranks) << ": " << message;
    // Later ranks may be folded into a range.
    if (!ranks.empty()) {
        const std::string first = std::to_string(ranks[0]);
        if (!mentions(message, "rank " + first + "|ranks " + first))
            return AssertionFailure() << "rank " << first << " is not named in: " << message;
    }
    return AssertionSuccess();
}

mc_comm_options comm_options(const char *name, double timeout) {
    return {sizeof(mc_comm_options), name, timeout, 0};
}

mc_call blocking(double timeout) {
    mc_call call{};
    call.size = sizeof call;
    call.timeout = timeout;
    return call;
}

mc_call with_request(mc_request **request) {
    mc_call call = blocking();
    call.request = request;
    return call;
}

mc_status finish(mc_request *request) {
    const mc_status status = mc_request_wait(request);
    mc_request_free(request);
    return status;
}

mc_call Callback::call() {
    mc_call call = blocking();
    call.context = this;
    call.callback = [](void *context, mc_status status) {
        auto *self = static_cast<Callback *>(context);
        self->status_ = status;
        if (status != MC_OK)
            self->message_ = mc_last_error();
        self->runs_++;
    };
    return call;
}

mc_status Callback::wait() const {
    return eventually([this] { return runs_ > 0; }, 2 * kLongTimeout) ? status_ : MC_PENDING;
}

} // namespace mctest
