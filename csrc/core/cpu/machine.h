// What a call on the CPU runs on: PyTorch's threads and memory in the operator, and plain ones in
// the C++ tests.
#pragma once

#include <functional>
#include <memory>

#include "core/cpu/census.h"
#include "core/kernels/kernels.h"

namespace pypto::core {

class Runtime {
 public:
  using Buffer = std::shared_ptr<char[]>;
  virtual ~Runtime() = default;
  // Runs task(0) to task(count - 1), in any order or all at once, and rethrows what they throw.
  virtual void parallel(int64_t count, const std::function<void(int64_t)>& task) = 0;
  // Uninitialised, and aligned to a cache line.
  virtual Buffer allocate(int64_t bytes) = 0;
};

struct Machine {
  Target target;
  const Kernels& kernels;
  Runtime& runtime;
  // Null outside tests.
  Census* census = nullptr;
};

}  // namespace pypto::core
