// Whether to sort the positions into buckets, and how. See Note [Buckets].
#pragma once

#include "core/plan/load.h"

namespace pypto::core {

// Whether buckets or segments can hold the call.
bool can_be_listed(const Problem& problem, const Layout& layout);

// Whether the call on the outline's threads is estimated to cost less with a sort than on one
// thread with none.
bool sorting_pays(const Problem& problem, const Load& load, const Target& target,
                  const CpuSchedule& outline);

BucketRule make_bucket_rule(const Problem& problem, const Load& load, const Target& target,
                            const CpuSchedule& outline);

}  // namespace pypto::core
