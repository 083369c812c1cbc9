// What one thread does with its share of the positions and columns.
#pragma once

#include "core/cpu/precise_sums.h"
#include "core/cpu/sources.h"

namespace pypto::core {

class Writer {
 public:
  // `input` is the job's, or a private table laid out like it.
  Writer(const Job& job, char* input, PreciseSums* sums = nullptr)
      : job_(job), input_(input), sums_(sums) {}

  // Both use up the block.
  void write(Block& block, Range columns);
  // For a block that holds every position of its places. Call it only after a flush.
  void write_whole(Block& block, Range columns);
  // For an update that derives its values, and has no wider sums.
  void write_derived(const Block& block, const Sources& sources, Range columns);
  // Must follow the last block that selects any of the places written so far.
  void flush(Range columns);
  // Reads, writes and flushes. Stops and returns false at a bad index.
  bool write_positions(Range positions, Range columns);

 private:
  void write_rows(const Block& block, Range columns);
  bool scatter(Range positions, Range columns);

  const Job& job_;
  char* input_;
  PreciseSums* sums_;
};

// Runs work(thread, writer) on each of the schedule's threads. With slots for sums it runs
// several times; see Note [Precise sums]. False if any thread's work returns false.
bool run_writers(const Job& job, const std::function<bool(int64_t, Writer&)>& work);

}  // namespace pypto::core
