// One thread's sums or products in a wider type, with a slot for each place that it touches. They
// serve the calls that neither segments in registers, running sums nor a widened table take.
#pragma once

#include "core/cpu/positions.h"
#include "core/cpu/slots.h"

namespace pypto::core {

// Note [Precise sums]
//
// A place gets a slot when it is first met, found again through a hash table. The slot starts as
// the place's old value, widened, and is rounded back when no more positions can come for it.
//
// The work is first rehearsed, which only finds how many slots it needs. Memory is then taken
// before anything is written, so that a failed allocation leaves input as it was.
//
// The table must stay within the promised scratch, however many places there are. So the places are
// dealt by a hash into 2^n passes, and the thread does all its work once for each, leaving out the
// positions of the others. A rehearsal that runs out of slots starts again with twice the passes.
class PreciseSums {
 public:
  explicit PreciseSums(const Job& job) : job_(job) {}

  // Drops the positions that belong to other passes. Every block goes through this first.
  void keep_this_pass(Block& block) const;
  void add(const Block& block, Range columns);
  // For a block that is all that its places will get: moves the positions whose place is selected
  // only once into `singles`. A plain addition gives those the same result, and needs no slot.
  void split_off_singles(Block& block, Block& singles);
  // Rounds the sums into input and frees their slots.
  void flush(Range columns);
  // Call it after each run through the work. It returns false after the last pass, and after the
  // last rehearsal.
  bool next_pass();
  void end_rehearsal();

 private:
  bool has_room_for(const Block& block);
  void divide(const int64_t* slots, int64_t count, Range columns);

  const Job& job_;
  bool rehearsing_ = true;
  bool out_of_slots_ = false;
  int pass_bits_ = 0;
  uint64_t pass_ = 0;
  Slots slots_;
  Runtime::Buffer sums_;
  int64_t capacity_ = 0;
};

}  // namespace pypto::core
