#include "core/cpu/widened.h"

#include "core/cpu/ends.h"
#include "core/cpu/lookup.h"
#include "core/cpu/sources.h"
#include "core/cpu/tally.h"

namespace pypto::core {
namespace {

// An element takes 2 bytes, and its sum 4.
constexpr int64_t kWidening = 2;

void convert(RowsKernel kernel, char* to, const char* from, int64_t bytes) {
  const int64_t first = 0;
  kernel({to, &first, 0}, {from, &first, 0}, /*count=*/1,
         {.length = bytes / 2, .input_step = 0, .values_step = 0});
}

Rows<char> sums_of(const Job& job, char* sums, const Block& block, const Piece& piece) {
  return {sums + kWidening * piece.input_offset, block.to, kWidening * job.unit_bytes()};
}

bool add_positions(const Job& job, RowsKernel add, char* sums) {
  Block block;
  return for_each_run(job, {0, job.layout().positions}, job.schedule.block, [&](Range run) {
    if (!read_block(job, run, block)) return false;
    if (block.count == 0) return true;
    const Sources sources(job, block);
    for_each_piece(job, {0, job.layout().columns}, [&](const Piece& piece) {
      sources.for_each_run(piece,
                           [&](int64_t first, int64_t count, Rows<const char> from, Row row) {
                             row.input_step *= kWidening;
                             add(sums_of(job, sums, block, piece).after(first), from, count, row);
                           });
    });
    return true;
  });
}

void divide_sums(const Job& job, char* sums) {
  job.tally->for_each_block(job, [&](Block& block) {
    for_each_piece(job, {0, job.layout().columns}, [&](const Piece& piece) {
      Row row = piece.row;
      row.input_step *= kWidening;
      divide_kernel(job, Number::Float, row)(sums_of(job, sums, block, piece), block.from,
                                             block.count, row);
    });
  });
}

}  // namespace

bool with_widened_table(const Job& job) {
  const int64_t bytes = job.layout().span_bytes, pitch = table_pitch(job.schedule);
  const Runtime::Buffer scratch = job.runtime().allocate((1 + kWidening) * pitch);
  char* const before = scratch.get();
  char* const sums = before + pitch;
  const PreciseKernels kernels = whole_table_kernels(job);
  constexpr int64_t kPieceBytes = 4 * kKiB;
  const auto for_each_part = [&](auto visit) {
    for (int64_t at = 0; at < bytes; at += kPieceBytes)
      visit(at, std::min(kPieceBytes, bytes - at));
  };

  start_places(job);
  for_each_part([&](int64_t at, int64_t size) {
    convert(kernels.widen, sums + kWidening * at, job.input + at, size);
    convert(kernels.narrow, before + at, sums + kWidening * at, size);
  });
  if (!add_positions(job, kernels.add, sums)) return false;
  if (job.problem.update.averages()) divide_sums(job, sums);
  for_each_part([&](int64_t at, int64_t size) {
    alignas(kLine) char after[kPieceBytes];
    convert(kernels.narrow, after, sums + kWidening * at, size);
    job.kernels().store_changes(job.input + at, before + at, after, size, /*element_bytes=*/2);
  });
  return true;
}

}  // namespace pypto::core
