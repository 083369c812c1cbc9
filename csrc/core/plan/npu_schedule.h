// How the NPU kernel runs a problem: which kernels, on how many cores, with what blocks.
#pragma once

#include "core/plan/layout.h"
#include "core/plan/tiles.h"

namespace pypto::core {

struct NpuSchedule {
  Layout layout;
  Tile tile;
  // The positions are sorted by place, and each core writes whole runs of one place. Otherwise
  // no place is selected twice, and each core takes whole tiles.
  bool sorted;
  // The writing kernel reads the indices itself, so the call is a single launch.
  bool direct;
  // Places are sorted as float32, which the vector cores can do; integers go to the slower AI CPU.
  bool float_keys;
  int64_t cores;
  int64_t view;
  int64_t tile_positions;
  // The elements of a row that move at once, and the compile-time size of the block that holds
  // them. Neither depends on the number of positions.
  int64_t block_columns;
  int64_t block;
  // When sorted, cores part a row only at multiples of this many elements.
  int64_t column_group;
  // The kernel that checks the indices and turns them into places.
  int64_t locate_block;
  int64_t locate_cores;
  // The most unified buffer that any of the kernels takes, double buffering included.
  int64_t kernel_bytes;
};

// Refuses a given tile that does not fit the unified buffer.
NpuSchedule schedule_npu(const Problem& problem, const Target& target);

// The elements that each core writes. Repeated places move the cuts of a sorted schedule a little.
std::vector<int64_t> npu_load(const NpuSchedule& schedule);

}  // namespace pypto::core
