// What the core takes from PyTorch: threads, memory and the choice of instruction set.
#pragma once

#include "core/cpu/machine.h"
#include "cpu/threads.h"
#include "ops.h"

namespace pypto::cpu {

// It has the usual thresholds, unless a test has set others.
core::Machine machine(int64_t threads = available_threads());
// The same with one thread, and no copy.
const core::Machine& lone_machine();
PYPTO_API const core::Thresholds& thresholds();

}  // namespace pypto::cpu
