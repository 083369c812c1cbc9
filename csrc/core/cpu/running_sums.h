// Note [Running sums]
//
// A few thousand 16-bit values repay no sort, and no float32 copy of a large table. So each row of
// input gets float32 sums when it is first met, and a hash table of its address finds them again:
//
//   for each position:
//     sums = (input[place] if the place is new, else its sums) <- values
//     input[place] = round(sums), or for a mean round(sums / the terms so far)
//
// A place's last store has its result, rounded once. So no pass goes over the sums afterwards.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

class RunningSums {
 public:
  RunningSums(const RunningRule& rule, const Update& update, Number number, const Machine& machine);

  // The RunningRule says how many rows all calls together may bring, and how long they may be.
  void add(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
    kernel_(to, from, count, row, running_);
  }

 private:
  const RunningKernel kernel_;
  const Runtime::Buffer memory_;
  Running running_;
};

// Strategy::Serial, for a schedule that has a RunningRule. False if an index is bad.
bool by_running_sums(const Job& job);

}  // namespace pypto::core
