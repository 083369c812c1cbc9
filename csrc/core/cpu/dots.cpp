#include "core/cpu/dots.h"

#include <atomic>

#include "core/plan/shares.h"

namespace pypto::core {
namespace {

bool dot_block(const Dots& call, const Machine& machine, Range block) {
  const auto find_rows = [&](Entries index, int64_t* rows) {
    index.data += block.begin * index.step;
    return machine.kernels.locate(index, block.size(), /*first=*/true, rows) ||
           index.outside == Outside::Skip;
  };
  int64_t ones[kBlockCapacity], others[kBlockCapacity], positions[kBlockCapacity];
  if (!find_rows(call.one.index, ones) || !find_rows(call.other.index, others)) return false;
  int64_t kept = 0;
  for (int64_t i = 0; i < block.size(); ++i) {
    positions[kept] = block.begin + i;
    ones[kept] = ones[i];
    others[kept] = others[i];
    kept += ones[i] != kNowhere && others[i] != kNowhere;
  }
  const int64_t size = size_of(call.number), pitch = call.spans * size;
  if (kept < block.size()) std::memset(call.result + block.begin * pitch, 0, block.size() * pitch);
  machine.kernels.dots(call.number)({.base = call.result, .numbers = positions, .scale = pitch},
                                    {.base = call.one.data, .numbers = ones, .scale = 1},
                                    {.base = call.other.data, .numbers = others, .scale = 1}, kept,
                                    {.length = call.spans * call.length,
                                     .input_step = size,
                                     .values_step = size,
                                     .ahead_bytes = machine.target.thresholds.ahead_bytes,
                                     .factor_span = call.length});
  return true;
}

}  // namespace

bool run_dots(const Dots& call, const Machine& machine) {
  if (machine.census) machine.census->count(Loop::Dots);
  const int64_t row_bytes = call.spans * call.length * size_of(call.number);
  const int64_t threads = threads_for(call.positions, row_bytes, machine.target);
  const int64_t length = std::min(machine.target.thresholds.block_positions, kBlockCapacity);
  std::atomic<bool> inside = true;
  machine.runtime.parallel(threads, [&](int64_t thread) {
    const Range share = even_part(call.positions, threads, thread);
    for (int64_t begin = share.begin; begin < share.end; begin += length) {
      if (!dot_block(call, machine, {begin, std::min(begin + length, share.end)})) inside = false;
    }
  });
  return inside;
}

}  // namespace pypto::core
