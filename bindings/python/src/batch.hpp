// Turns arrays of offsets or page numbers into the pieces of a batch.
#pragma once

#include "buffer.hpp"

namespace meshcomms::python {

class Batch {
public:
    // Each of `local` and `remote` is an array or a sequence of integers. They count pages, unless
    // `page_bytes` is None; then they count bytes, and `lengths` is one more, or a single integer.
    Batch(const char *function, py::handle page_bytes, py::handle local, py::handle remote,
          py::handle lengths);

    // Appends its pieces of these two buffers, or raises if one lies outside them. `part` is their
    // place in a list, or -1.
    void append(const rt_piece &whole, Py_ssize_t part, std::vector<rt_piece> &pieces) const;

private:
    struct Side {
        Name name;
        std::vector<size_t> indices;
    };

    size_t offset_of(const Side &side, size_t i, size_t length, const Name &buffer,
                     size_t available) const;

    size_t unit = 1; // the bytes that an index counts
    Side locals, remotes;
    std::vector<size_t> sizes; // one for each piece, or one for all
    // By remote address, in which order the kernel reaches another process's pages fastest.
    std::vector<size_t> order;
};

} // namespace meshcomms::python
