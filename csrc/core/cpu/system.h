// All that the C++ asks of Linux beyond POSIX. Each function has an answer for other systems.
#pragma once

#include "core/plan/target.h"

namespace pypto::core {

// Those of the first core. What the system does not report keeps its usual size.
Caches this_machines_caches();

inline constexpr int64_t kHugePage = 2 * kMiB;

// A hint, for the whole huge pages inside a block that has at least one.
void ask_for_huge_pages(void* data, int64_t bytes);

// Whether this process is known to have forked without starting another program.
bool is_forked();

}  // namespace pypto::core
