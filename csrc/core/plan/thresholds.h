// Every number at which the planner changes its mind. None affects a result, so tests shrink them
// to reach each strategy and loop with small calls.
#pragma once

#include "core/arithmetic.h"

namespace pypto::core {

// The room in a Block: two such lists of addresses fit L1 with plenty to spare.
inline constexpr int64_t kBlockCapacity = 512;

struct Thresholds {
  // The scratch that the operator promises not to exceed.
  int64_t scratch_per_position = 16;
  int64_t scratch_per_thread = 2 * kMiB;

  // The positions that are turned into addresses at a time; at most kBlockCapacity.
  int64_t block_positions = kBlockCapacity;
  // Walking the positions innermost pays for a call per strip only with at least this many.
  int64_t min_inner_positions = 16;
  // In a cached table, a strided row this long costs less than taking values out of order does.
  int64_t long_strided_row = 128;
  // In a table beyond the cache, a shorter one has too few misses in flight.
  int64_t min_cold_strided_row = 32;
  // Elements at a multiple of this distance share a sixteenth of a cache's sets, or fewer.
  int64_t aliasing_bytes = kKiB;
  // A grid of positions is read a line at a time if its lines are this long.
  int64_t min_line_positions = 16;
  // Where places interleave, this many elements of each keep the lines that they share in L1.
  int64_t interleaved_columns = 256;
  // Threads part such places at multiples of this many, which is one turn of their loop.
  int64_t interleaved_group = 8;
  // Transposing a place takes two calls, which this many elements repay.
  int64_t min_crossed_elements = 128;
  // With fewer strips than this, the lines of values that they share are still in cache for each.
  int64_t min_crossed_strip_bytes = 2 * kLine;
  // Writing a row costs about as much as this many bytes of a long one, however narrow it is.
  int64_t min_row_cost = 16;
  // One value is written over so many rows in the time that it takes to copy one.
  int64_t fills_per_copy = 3;
  // Rows up to this size are cheap enough that the indices and the sorting dominate.
  int64_t narrow_bytes = 32;
  // A mask's offsets take 32 bits up to this many places, and 64 beyond.
  int64_t max_int32_places = std::numeric_limits<int32_t>::max();

  // Threads.

  // Starting the threads takes a few microseconds, about as long as moving this much.
  int64_t bytes_per_thread = 160 * kKiB;
  // Or as counting this many entries of a mask.
  int64_t entries_per_mask_reader = 64 * 1024;
  // A mean or include_self=False starts them again, and moves the places between them.
  int64_t bytes_per_tallying_thread = 480 * kKiB;
  // Checking is so quick that a thread needs this many positions to be worth starting.
  int64_t positions_per_checker = 32 * 1024;
  // Likewise for sorting, which starts the threads twice.
  int64_t positions_per_sorter = 4 * 1024;
  // With this many whole positions each, one more or less leaves the threads nearly even.
  int64_t positions_per_thread = 8;

  // Tables.

  // A private table beyond the cache pays once its thread writes this many times its bytes.
  int64_t work_per_large_table = 4;

  // Columns.

  // Every thread reads every index. This much work for each keeps that share of the time small at
  // any thread count, and gives the hardware prefetcher runs that it can follow.
  int64_t column_bytes_per_thread = kKiB;
  // Shorter pieces of a row than this are read more slowly than whole rows, which matters once a
  // call is long enough to pay for sorting.
  int64_t long_column_bytes = 4 * kKiB;
  int64_t long_call_bytes = kMiB;
  // Where nothing else can use the threads, pieces this short still beat one thread.
  int64_t least_column_bytes = 4 * kLine;

  // Undo.

  // Copying a table twice and storing its changes takes as long as checking this many times its
  // bytes of indices.
  int64_t undo_passes = 8;

  // Widening and rounding this many times the bytes that are written still beats hashing places.
  int64_t widened_per_written = 4;

  // Buckets.

  // A place up to this size is written in cache by one thread sooner than a few can sort it.
  int64_t sort_cached_bytes = 2 * kLine;
  // A sort starts the threads three times, which a call repays from this size.
  int64_t min_sorted_bytes = 768 * kKiB;
  // Sorting a position costs about three writes to a cached table, so that few threads lose by it.
  int64_t min_threads_to_sort_cached = 4;
  // The TLB covers a few MiB. Far beyond that nearly every write misses it, and sorting pays on one
  // thread too, given enough writes to share pages and page tables.
  int64_t sort_alone_table_bytes = 32 * kMiB;
  int64_t sort_alone_positions = 256 * 1024;
  // Sums of rows this long are sorted so that a repeated place is fetched once, if the call is so
  // many times the cache that it would be fetched again. Shorter rows lose more by reading values
  // out of order.
  int64_t sort_sums_row_bytes = kKiB;
  int64_t sort_sums_caches = 4;
  // What one separate bucket should touch: a part of L2, and of the TLB's reach.
  int64_t bucket_bytes = 256 * kKiB;
  // More separate lists than this overrun L1 while they are filled.
  int64_t max_separate_buckets = 512;
  // Gathered rows are read at random anyway, so a sort only has to pay for itself: it keeps a
  // bucket's places in L1. That takes this many positions for each place. One thread, which could
  // do without a sort, also needs rows this long and a table of so many caches.
  int64_t sort_gathers_repeats = 3;
  int64_t sort_gathers_row_bytes = 4 * kLine;
  int64_t sort_gathers_caches = 2;
  int64_t gather_bucket_bytes = 32 * kKiB;
  int64_t max_gather_buckets = 2048;
  // Enough buckets that whole ones add up to even shares.
  int64_t buckets_per_thread = 32;
  // Neighbouring places share a bucket in runs. Several runs to a bucket spread a crowded corner of
  // the table. The longest is eight pages, whose page-table entries share a line.
  int64_t granules_per_bucket = 8;
  int64_t max_granule_bytes = 32 * kKiB;
  // Parting a bucket makes two threads read its list. That is worth it once the bucket holds more
  // than a thread's share divided by this.
  int64_t crowded_divisor = 4;

  // Samples and ranges.

  // A sample takes about a microsecond, which is nothing beside this many positions.
  int64_t min_sampled_positions = 8 * 1024;
  // It is so many windows. Random indices are in order over them too rarely to matter.
  int64_t order_samples = 16;
  int64_t sample_window = 8;
  // Places within this much of each other share pages, and often lines.
  int64_t local_bytes = 32 * kKiB;
  // A cut between ranges may move by a thread's share divided by this, to get past one place.
  int64_t range_slack_divisor = 4;
  // Fewer consecutive places than this do not repay a call of their own.
  int64_t min_run = 32;

  // Loops.

  // A table beyond this, half of the last-level cache, is not there when a call arrives, so an
  // ordinary store would first read the line that it is about to replace.
  int64_t cold_table_bytes = 16 * kMiB;
  // A smaller call does not repay the wait for its streamed stores. Streaming onto rows that are in
  // cache after all takes up to four times as long, but a large table's seldom are.
  int64_t min_stream_bytes = 32 * kKiB;
  // Only whole lines can be streamed, so a row that may start anywhere must span several.
  int64_t min_ragged_stream_row = kKiB;
  // Rows this long have enough chunks to be worth taking in turns.
  int64_t min_interleaved_bytes = kKiB;
  // The values of a smaller call are likely in cache, from where one stream is read faster.
  int64_t min_interleaved_call = 4 * kMiB;
  // Reading this many bytes of indices a second time costs more than keeping their place.
  int64_t min_listed_index_bytes = 12;
  // How far ahead of the writes memory is requested: about one memory latency of work.
  int64_t ahead_bytes = 4 * kKiB;

  // Tallies and gradients.

  // Beyond this many places for each position, a table of all places would be mostly unused.
  int64_t max_places_per_position = 8;
  // A mark is a byte, and counts against the promised scratch. A sort leaves this much of that.
  int64_t max_marks_per_position = 4;
  // Up to here a bit for every place takes no more room than a hash table of the positions.
  int64_t max_bits_per_position = 48;
  // A gradient with no kernel is made this much at a time, so that its temporaries stay in L2.
  int64_t gradient_part_elements = 32 * 1024;

  // The drop-in.

  // PyTorch's gather has read fewer elements than this before we have lowered the call.
  int64_t least_read_elements = 512;
  // Its scatter reduces 16-bit floats in a float32 copy of the table. That beats our precise sums
  // on rows shorter than this, unless the table is so many times what the call selects.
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
