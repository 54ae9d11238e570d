// The base of communicators and transports: a handle of the C library that one thread may close
// while others use it.
#pragma once

#include "interpreter.hpp"

namespace meshcomms::python {

// How long an interrupted call waits for its abort to take effect, before it raises anyway.
constexpr double CANCEL_TIMEOUT_SECONDS = 0.5;

class Resource : public RefCounted, public std::enable_shared_from_this<Resource> {
public:
    // Held by a thread while it uses the handle.
    class Guard {
    public:
        // Raises if the resource is closed, naming `function`, unless that is null.
        Guard(Resource &resource, const char *function);
        Guard(const Guard &) = delete;
        ~Guard();

    private:
        friend Resource;
        Resource &resource;
        Guard *outer;
    };

    // Refuses new calls, waits for those under way, and destroys the handle.
    void close(const char *function);

    // Ends the calls under way, if the handle is still there.
    virtual void abort(const std::string &reason) = 0;

    // These need no GIL.
    virtual int wait_for(void *request, double seconds) = 0;
    virtual void free_request(void *request) = 0;
    virtual Outcome explain(int status) = 0;

    bool is_inherited() const { return owner.is_inherited(); }

    std::atomic<int> uses{0}; // guards, and pending calls that have none
    bool is_closed = false;

protected:
    virtual Outcome destroy() = 0;
    virtual std::string why_closed() const = 0;

private:
    bool is_guarded_here() const;

    Owner owner;
};

template <class T>
std::shared_ptr<T> make_resource() {
    return {new T, Release()};
}

} // namespace meshcomms::python
