// Every number at which the planner changes its mind. None affects a result, so tests shrink them
// to reach each strategy and loop with small calls.
#pragma once

#include "core/arithmetic.h"

namespace pypto::core {

// The room in a Block: two such lists of addresses fit L1 with plenty to spare.
inline constexpr int64_t kBlockCapacity = 512;

// A cost is a time, given as the bytes of a long row that are written in it.
struct Thresholds {
  // The scratch that the operator promises not to exceed.
  int64_t scratch_per_position = 16;
  int64_t scratch_per_thread = 2 * kMiB;
  // The positions that are turned into addresses at a time; at most kBlockCapacity.
  int64_t block_positions = kBlockCapacity;
  // A list of places takes 32 bits for each up to this many places, and 64 beyond.
  int64_t max_int32_places = std::numeric_limits<int32_t>::max();

  // Costs.

  // Of a row, however narrow it is.
  int64_t min_row_cost = 16;
  // Of a row that has to be fetched from memory, beside that.
  int64_t miss_cost = 96;
  // Of sorting a position.
  int64_t sort_cost = 48;
  // Starting the threads takes a few microseconds, so each needs work that costs this much.
  int64_t cost_per_thread = 160 * kKiB;
  // One value is written over so many rows in the time that it takes to copy one.
  int64_t fills_per_copy = 3;
  // A private table is gone over about this many times, to make it and to store its changes.
  int64_t table_passes = 4;

  // Layouts.

  // A loop of fewer turns does not repay its call.
  int64_t min_turns = 16;
  // Elements at a multiple of this distance share a sixteenth of a cache's sets, or fewer.
  int64_t aliasing_bytes = kKiB;
  // Where places interleave, this many elements of each keep the lines that they share in L1.
  int64_t interleaved_columns = 256;
  // Transposing fewer bytes at a time than this saves no line from being read again.
  int64_t min_crossed_bytes = 2 * kLine;

  // Rows and memory.

  // A row this long spans enough lines for its ends not to matter: it can be parted between
  // threads, taken in turns with others, or streamed wherever it starts.
  int64_t long_row_bytes = kKiB;
  // Shorter parts of a row than this are read more slowly than the whole rows that a sort gives.
  int64_t long_column_bytes = 4 * kKiB;
  // Places within this much of each other share pages, whose page-table entries share a line.
  int64_t local_bytes = 32 * kKiB;
  // A table beyond this, half of the last-level cache, is not there when a call arrives, so an
  // ordinary store would first read the line that it is about to replace.
  int64_t cold_table_bytes = 16 * kMiB;
  // A smaller call does not repay the wait for its streamed stores. Streaming onto rows that are in
  // cache after all takes up to four times as long, but a large table's seldom are.
  int64_t min_stream_bytes = 32 * kKiB;
  // The values of a smaller call are likely in cache, from where one stream is read faster than
  // several rows in turns.
  int64_t min_cost_in_turns = 4 * kMiB;
  // How far ahead of the writes memory is requested: about one memory latency of work.
  int64_t ahead_bytes = 4 * kKiB;

  // Sharing out.

  // A thread's share may be off by itself divided by this.
  int64_t slack_divisor = 4;
  // Enough buckets that whole ones add up to even shares.
  int64_t buckets_per_thread = 32;
  // More lists than this overrun L1 while they are filled.
  int64_t max_buckets = 512;

  // Samples.

  // A sample takes about a microsecond, which is nothing beside this many positions, or beside
  // starting threads.
  int64_t min_sampled_positions = 8 * 1024;
  // It is so many windows. Random indices are in order over them too rarely to matter.
  int64_t sample_windows = 16;
  int64_t window_positions = 8;

  // Means, extremes and gradients.

  // Beyond this many places for each position, a count for every place would be mostly unused.
  int64_t max_places_per_position = 8;
  // The positions of extremes are found by a sort in rows this long, and in a table otherwise.
  int64_t min_sorted_contest_bytes = kLine;
  // A gradient with no kernel is made this much at a time, so that its temporaries stay in L2.
  int64_t gradient_part_elements = 32 * 1024;

  // The drop-in.

  // PyTorch's scatter reduces 16-bit floats in a float32 copy of the table. That beats our precise
  // sums on rows shorter than this, unless the table is so many times what the call selects.
  int64_t least_precise_row = 64;
  int64_t most_copied_per_selected = 64;

  // NPUs.

  // With this many tiles each, one more or less leaves the cores nearly even.
  int64_t tiles_per_core = 8;
  // Comparing every pair of this many positions costs less than the launches that a sort takes.
  int64_t max_matched_positions = 256;
  // Up to this many places, their numbers are worked out in 32 bits and are the keys of the sort.
  int64_t max_float_key = int64_t{1} << 30;
};

}  // namespace pypto::core
