#pragma once

#include "core/cpu/job.h"
#include "core/segments/sort.h"

namespace pypto::core {

// As make_segments, for a job that can be listed.
std::optional<SegmentLists> list_segments(const Job& job, bool sorts);

// Strategy::Segments. False if an index is bad.
bool by_segments(const Job& job);

}  // namespace pypto::core
