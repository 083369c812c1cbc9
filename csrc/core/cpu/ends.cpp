#include "core/cpu/ends.h"

#include "core/cpu/lookup.h"
#include "core/cpu/pieces.h"
#include "core/cpu/tally.h"
#include "core/plan/shares.h"

namespace pypto::core {

void fill_with_identity(const Problem& problem, char* to, int64_t bytes) {
  with_reduction(problem.update.combine, [&]<class R>(R) {
    if constexpr (!std::is_same_v<R, Overwrite>) {
      with_type(problem.number, [&]<class T>(T) {
        if constexpr (R::template kTakes<T>) store(to, R::template identity<T>());
      });
    }
  });
  for (int64_t done = problem.element_bytes(); done < bytes; done *= 2) {
    std::memcpy(to + done, to, std::min(done, bytes - done));
  }
}

void start_places(const Job& job) {
  if (job.problem.update.include_self) return;
  alignas(kLine) char identities[kLine];
  fill_with_identity(job.problem, identities, kLine);
  Problem overwriting = job.problem;
  overwriting.update = {};
  const int64_t size = job.problem.element_bytes();
  const auto start = [&](const Block& block, Range columns) {
    for_each_piece(job, columns, [&](const Piece& piece) {
      Row row = piece.row;
      // A short row is quicker to copy than to fill.
      row.values_step = row.length * size < kLine ? size : 0;
      row.negate_values = 0;
      rows_kernel(job, overwriting, row, Stores::Ordinary)(
          {.base = job.input + piece.input_offset, .numbers = block.to, .scale = job.unit_bytes()},
          {.base = identities, .numbers = block.to, .scale = 0}, block.count, row);
    });
  };
  if (job.schedule.tallying != Tallying::None) {
    return job.tally->for_each_block(
        job, [&](Block& block) { start(block, {0, job.layout().columns}); });
  }
  job.runtime().parallel(job.schedule.threads, [&](int64_t thread) {
    const Range columns = column_share(job.schedule, thread);
    if (columns.size() == 0) return;
    Block block;
    for_each_batch(job, {0, job.layout().positions}, job.schedule.block, [&](Range batch) {
      if (read_block(job, batch, block) && block.count > 0) start(block, columns);
      return true;
    });
  });
}

void finish_places(const Job& job) {
  if (!job.problem.update.averages() || job.problem.precise) return;
  job.tally->for_each_block(job, [&](Block& block) {
    for_each_piece(job, {0, job.layout().columns}, [&](const Piece& piece) {
      divide_kernel(job, job.problem.number, piece.row)(
          {.base = job.input + piece.input_offset, .numbers = block.to, .scale = job.unit_bytes()},
          block.from, block.count, piece.row);
    });
  });
}

}  // namespace pypto::core
