// PyTorch's thread pool, made safe to use: across a fork, and for results that depend on the
// floating-point mode.
#pragma once

#include <cstdint>
#include <functional>

namespace pypto::cpu {

// 1 where the pool cannot be used, and inside a parallel region, where PyTorch would run tasks one
// after another.
int64_t available_threads();

// Runs task(0) to task(count - 1), each in the caller's floating-point mode.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace pypto::cpu
