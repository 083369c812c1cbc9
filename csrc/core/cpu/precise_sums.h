// accumulate_dtype: one thread's sums, with a slot for each place that it touches.
#pragma once

#include "core/cpu/positions.h"

namespace pypto::core {

// The work is first rehearsed, which only finds how many slots it needs. Memory is then taken
// before anything is written, so that a failed allocation leaves input as it was.
class PreciseSums {
 public:
  explicit PreciseSums(const Job& job) : job_(job) {}

  void add(const Block& block, Range columns);
  // For a block that is all that its places will get: moves the positions whose place is selected
  // only once into `singles`. A plain addition gives those the same result, and needs no slot.
  void split_off_singles(Block& block, Block& singles);
  // Rounds the sums into input and frees their slots.
  void flush(Range columns);
  void end_rehearsal();

 private:
  struct Entry {
    int64_t place;
    int64_t slot;
  };

  Entry& find(int64_t place);
  void grow();
  int64_t slot_of(int64_t place);
  void free_slots();

  const Job& job_;
  bool rehearsing_ = true;
  // Open addressing, at most half full.
  std::vector<Entry> table_;
  std::vector<int64_t> place_of_slot_;
  Runtime::Buffer sums_;
  int64_t capacity_ = 0;
};

}  // namespace pypto::core
