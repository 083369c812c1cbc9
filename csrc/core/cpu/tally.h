// Which places a job selects, and how often. See Note [Starts and means].
#pragma once

#include "core/cpu/positions.h"
#include "core/cpu/slots.h"

namespace pypto::core {

class Tally {
 public:
  // Reads every index, as the schedule says. False if one is bad.
  bool take(const Job& job);

  // For a mean: what the place's sum is divided by.
  int64_t divisor(int64_t place) const;

  // Calls visit(block) on each of the job's threads. Every selected place is in one block's `to`,
  // and for a mean its divisor is in `from`.
  void for_each_block(const Job& job, const std::function<void(Block&)>& visit) const;

 private:
  bool take_dense(const Job& job);
  bool take_hashed(const Job& job);
  void list_dense(Range places, Block& block) const;

  const CpuSchedule* schedule_ = nullptr;
  int64_t old_values_ = 0;
  // One table for each tallier, end to end.
  Runtime::Buffer tables_;
  Slots slots_;
  std::vector<int64_t> count_of_slot_;
};

}  // namespace pypto::core
