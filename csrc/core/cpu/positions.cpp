#include "core/cpu/positions.h"

#include <atomic>

#include "core/cpu/walk.h"

namespace pypto::core {

bool locate(const Job& job, Range positions, int64_t* places) {
  bool inside = true;
  for_each_line(job.position_sizes, positions, [&](int64_t position, int64_t count) {
    int64_t* const out = places + (position - positions.begin);
    bool first = true;
    if (job.folded_steps) {
      const int64_t start = offset_at(job.position_sizes, job.folded_steps, position);
      const int64_t step = job.folded_steps[job.position_sizes.size() - 1];
      for (int64_t i = 0; i < count; ++i) out[i] = start + i * step;
      first = false;
    }
    const auto add = [&](const IndexOperand& index) {
      IndexRun run = index.run;
      run.data += offset_at(job.position_sizes, index.steps, position);
      inside &= job.kernels().locate(run, count, first, out);
      first = false;
    };
    for (const IndexOperand& index : job.indices) add(index);
    if (job.problem.update.gather) add(job.derivation.index);
  });
  return inside;
}

bool read_block(const Job& job, Range positions, Block& block) {
  const bool inside = locate(job, positions, block.to);
  if (!inside && !job.problem.update.skips()) return false;
  const int64_t count = positions.size();
  if (job.values_step || job.problem.update.derives()) {
    for (int64_t i = 0; i < count; ++i) block.from[i] = positions.begin + i;
  } else {
    const int64_t step = job.values_steps[job.position_sizes.size() - 1];
    for_each_line(job.position_sizes, positions, [&](int64_t position, int64_t size) {
      const int64_t start = offset_at(job.position_sizes, job.values_steps, position);
      int64_t* const out = block.from + (position - positions.begin);
      for (int64_t i = 0; i < size; ++i) out[i] = start + i * step;
    });
  }
  int64_t kept = count;
  if (!inside) {
    kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = block.to[i];
      block.to[kept] = place;
      block.from[kept] = block.from[i];
      kept += place != kNowhere;
    }
  }
  block.count = kept;
  return true;
}

bool check_indices(const Job& job) {
  if (job.problem.update.skips() || job.tally) return true;
  const int64_t checkers = job.schedule.checkers;
  std::atomic<bool> inside = true;
  job.runtime().parallel(checkers, [&](int64_t checker) {
    int64_t places[kBlockCapacity];
    const Range share = even_part(job.layout().positions, checkers, checker);
    const auto check = [&](Range run) { return locate(job, run, places); };
    if (!for_each_run(job, share, job.schedule.block, check)) inside = false;
  });
  return inside;
}

}  // namespace pypto::core
