// A peer's window, mapped for a tensor.
#pragma once

#include <cstdint>
#include <sys/mman.h>
#include <unistd.h>

namespace meshcomms {

// A second mapping of a peer's buffer, since a tensor may outlive the window and its mapping.
class Mapping {
public:
    Mapping(void *shared, size_t bytes)
        : lead(uintptr_t(shared) % sysconf(_SC_PAGESIZE)), length(lead + bytes),
          pages(mremap(static_cast<char *>(shared) - lead, 0, length, MREMAP_MAYMOVE)) {}
    Mapping(const Mapping &) = delete;
    ~Mapping() {
        if (*this)
            munmap(pages, length);
    }

    explicit operator bool() const { return pages != MAP_FAILED; }
    void *data() const { return static_cast<char *>(pages) + lead; }

    // The peer may reuse its memory, so stray stores must land elsewhere.
    void detach() const {
        static_cast<void>(mmap(pages, length, PROT_READ | PROT_WRITE,
                               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    }

private:
    size_t lead, length;
    void *pages;
};

} // namespace meshcomms
