// The split between CPU threads.
#pragma once

#include <vector>

#include "core/plan/cpu_schedule.h"

namespace pypto::core {

// The threads that read a mask of this many entries, each an even part of it.
int64_t mask_readers(int64_t entries, const Target& target);

// The threads that read this many rows, each an even part of them.
int64_t row_readers(int64_t rows, int64_t row_bytes, const Target& target);

// The columns of every place that `thread` writes under Strategy::Columns.
Range column_share(const CpuSchedule& schedule, int64_t thread);

// Some columns of the places in some buckets.
struct Share {
  Range buckets;
  Range columns;
};

// For each thread, what it writes under Strategy::Buckets, given the positions in each bucket.
// The buckets are laid end to end and cut into equal amounts of work. A cut that falls inside a
// crowded bucket parts it by columns, so that one hot place does not hold up its thread.
std::vector<std::vector<Share>> bucket_shares(const CpuSchedule& schedule, Sizes counts);

}  // namespace pypto::core
