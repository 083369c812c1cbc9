#pragma once

#include "core/plan/target.h"

namespace pypto::cpu {

// What calls on the CPU are planned for: the usual numbers, unless a test has set others.
core::Target target(int64_t threads);

}  // namespace pypto::cpu
