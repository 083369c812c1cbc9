// A count of what really ran, so that a generator of calls can tell what it has not reached.
#pragma once

#include <atomic>
#include <string>

#include "core/loops.h"
#include "core/plan/cpu_schedule.h"

namespace pypto::core {

// The paths within a strategy, which its name alone does not tell.
enum class Path : uint8_t {
  Elementwise,
  Mask,
  SharedLists,
  SeparateLists,
  Carried,
  PartedBucket,
  SeveralPasses,
  NoTally,
  Counts,
  HashedCounts,
  Read,
  FewRows,
  Gathered,
  Staged,
  Sieve,
  HashedSieve,
  ShortLines,
  PartOfTable,
  Overlapping,
  Crossed,
  MaskLines,
  StagedPrecise,
  Listed,
  Prepared,
  Counted,
  Digits,
};

inline constexpr const char* kPathNames[] = {
    "elementwise",    "mask",     "shared_lists", "separate_lists", "carried",     "parted_bucket",
    "several_passes", "no_tally", "counts",       "hashed_counts",  "read",        "few_rows",
    "gathered",       "staged",   "sieve",        "hashed_sieve",   "short_lines", "part_of_table",
    "overlapping",    "crossed",  "mask_lines",   "staged_precise", "listed",      "prepared",
    "counted",        "digits"};
static_assert(std::size(kPathNames) == int(Path::Digits) + 1);

class Census {
 public:
  void count(Loop loop) { loops_[int(loop)].fetch_add(1, std::memory_order_relaxed); }
  void count(Path path) { paths_[int(path)].fetch_add(1, std::memory_order_relaxed); }
  void count(const CpuSchedule& schedule) {
    strategies_[int(schedule.strategy)][schedule.threads > 1].fetch_add(1,
                                                                        std::memory_order_relaxed);
  }

  // A line "kind name count" for every loop and path, and for every strategy alone and on threads,
  // whether it ran or not. Counting then starts afresh.
  std::string take();

 private:
  std::atomic<int64_t> loops_[std::size(kLoopNames)] = {};
  std::atomic<int64_t> paths_[std::size(kPathNames)] = {};
  std::atomic<int64_t> strategies_[std::size(kStrategyNames)][2] = {};
};

}  // namespace pypto::core
