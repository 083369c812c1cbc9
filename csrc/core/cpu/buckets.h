#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// See Note [Buckets]. Returns false, having written nothing, if an index is bad.
bool by_buckets(const Job& job);

}  // namespace pypto::core
