// The little of torch, and of the headers that it includes, that DeepSpeed's shm.cpp uses.
#pragma once

#include <atomic>
#include <cassert>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include <sys/stat.h>
#include <unistd.h>

namespace c10 {
enum class ScalarType {
    Float,
    BFloat16,
    Half
};
} // namespace c10

namespace torch {
struct Tensor {
    void *data;
    void *data_ptr() const { return data; }
    c10::ScalarType scalar_type() const { return c10::ScalarType::Float; }
};
} // namespace torch
