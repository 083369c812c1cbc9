#pragma once

#include "core/plan/target.h"

namespace pypto::core {

// As Linux reports them for the first core. What it does not report keeps its usual size.
Caches this_machines_caches();

}  // namespace pypto::core
