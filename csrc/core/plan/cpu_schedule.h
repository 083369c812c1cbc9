// How the CPU kernel runs a problem: the strategy, the tiles and the threads.
#pragma once

#include "core/loops.h"
#include "core/plan/layout.h"
#include "core/plan/running_rule.h"
#include "core/plan/tiles.h"

namespace pypto::core {

// See Note [One owner for each place].
enum class Strategy {
  Serial,     // check every index, then write in order on one thread
  Tables,     // each thread writes a private table, and then what has changed is stored
  Columns,    // each thread writes its own columns of every place
  Positions,  // a read, or no two threads can meet: each writes its own positions
  Buckets,    // sort the positions stably by destination; each thread writes its own buckets
  Segments,   // see Note [Segments]: each thread reduces some segments
  MaskFill,   // one value under one mask: masked stores, and no positions at all
};

inline constexpr const char* kStrategyNames[] = {"serial",  "tables",   "columns",  "positions",
                                                 "buckets", "segments", "mask_fill"};
static_assert(std::size(kStrategyNames) == int(Strategy::MaskFill) + 1);

constexpr const char* name_of(Strategy strategy) { return kStrategyNames[int(strategy)]; }

// See Note [Buckets].
struct BucketRule {
  // A place belongs to bucket hash(place >> shift), a number of `bits` bits.
  int shift;
  int bits;
  // The threads that sort.
  int64_t sorters;
  // Each bucket is a list of its own, so that its places stay in cache while it is written.
  // Otherwise one thread's buckets share a list, so that values is read in order.
  bool separate;
  // The size of a row that travels in the list, or 0 where the list holds positions.
  int64_t carried_bytes;
};

// How the selected places are found out beforehand. See Note [Starts and means].
enum class Tallying : uint8_t {
  None,
  Counts,  // 32 bits for every place
  Hashed,  // a count for each selected place
};

struct CpuSchedule {
  Layout layout;
  Strategy strategy = Strategy::Serial;
  int64_t threads = 1;
  // The threads that check the indices, where that is a pass of its own.
  int64_t checkers = 1;
  // The positions that are turned into addresses at a time.
  int64_t block = 1;
  TileExtent tile = {.positions = 1, .columns = 1};
  int64_t view = 1;
  // Threads part a place only at multiples of this many columns.
  int64_t column_group = 1;
  // For Positions: threads part the positions only at multiples of this many.
  int64_t position_group = 1;
  // Positions that are not sorted go through a scatter loop, and into no block.
  bool scatter = false;
  // For Serial: the check keeps each position's place, and the scatter loop reads those.
  bool listed = false;
  // For Serial: see Note [Running sums].
  std::optional<RunningRule> running = std::nullopt;
  // See Note [Crossed layouts].
  bool crossed = false;
  bool prefetch = false;
  // Long rows may be taken several at a time.
  bool takes_turns = false;
  Stores stores = Stores::Ordinary;
  BucketRule buckets = {};
  // See Thresholds.
  int64_t slack_divisor = 1;
  // For Segments: the loop that keeps a place in registers, if there is one; whether each place is
  // given a single segment; and the memory that the lists take.
  std::optional<Loop> segment_loop = std::nullopt;
  bool sorts_segments = false;
  int64_t segment_bytes = 0;
  // See SegmentRows.
  bool singly = false;
  // For Tables: how much of input a private table stands for. Where that is only
  // the part that the indices seem to touch, it ends at this entry of the first index.
  int64_t table_bytes = 0;
  std::optional<int64_t> table_rows = std::nullopt;
  // The table is in float32, for 16-bit floats that are rounded once.
  bool widened = false;
  // What the tally takes of the promised scratch, from which a mean is exempt.
  int64_t tally_bytes = 0;
  Tallying tallying = Tallying::None;
  // The threads that tally, each into counts of its own.
  int64_t talliers = 1;
  // For Note [Precise sums]: the most places whose sums a thread holds at once. A power of two.
  int64_t precise_slots = 0;
};

// The bytes that it takes to find one of those sums again.
inline constexpr int64_t kBytesPerSlot = 40;

// Note [Planning a call]
//
// The planner is pure, and reads no data. So the facts about the indices are gathered first, and
// only where they can change the answer:
//
//   schedule = outline(problem): the layout, the tiles, and the threads that the work repays
//   if wants_sample: problem.sample = what a few windows of positions suggest
//   complete(problem, schedule): the strategy and the loops
//
// pypto_ext.plan gathers the same facts, so what it reports is what would run.
CpuSchedule outline(const Problem& problem, const Target& target);

bool wants_sample(const Problem& problem, const Target& target, const CpuSchedule& outline);

void complete(const Problem& problem, const Target& target, CpuSchedule& schedule);

// Whether a call on contiguous tensors is sure to be one block on one thread, and so needs no
// schedule. `rows` counts those of all its strips.
bool are_few_rows(const Update& update, int64_t rows, int64_t row_bytes,
                  const Thresholds& thresholds);

// The size of the hash table in Note [Last writers], or 0 for a bit for every place.
int64_t sieve_slots(const Layout& layout);

// The distance between private copies of input.
inline int64_t table_pitch(const CpuSchedule& schedule) {
  return round_up(schedule.table_bytes, kLine);
}

// The most that the schedule allocates, apart from the slots' wider sums and a mean's counts.
int64_t scratch_bytes(const CpuSchedule& schedule);

}  // namespace pypto::core
