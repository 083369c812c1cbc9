// Note [One owner for each place]
//
// Every strategy gives serial order with no atomics: each element is written by one thread, which
// takes the positions that select it in order. Each also finds a bad index before it stores to
// input, and stores only to selected places. A read has no pass that checks, and stops at a bad
// index.
#include <atomic>
#include <cstring>

#include "core/cpu/buckets.h"
#include "core/cpu/ends.h"
#include "core/cpu/lookup.h"
#include "core/cpu/place_list.h"
#include "core/cpu/widened.h"
#include "core/cpu/writer.h"
#include "core/plan/shares.h"
#include "core/record.h"

namespace pypto::core {
namespace {

Range all_positions(const Job& job) { return {0, job.layout().positions}; }
Range all_columns(const Job& job) { return {0, job.layout().columns}; }
Range position_share(const Job& job, int64_t thread) {
  return even_part(job.layout().positions, job.schedule.threads, thread);
}

bool may_start(const Job& job) { return job.problem.update.reads || check_indices(job); }

//   check every index
//   each thread: write all columns of its even share of the positions
//
// On one thread that is Serial. On more it is Positions, where the caller has promised that no
// place has two owners.
bool by_positions(const Job& job) {
  return may_start(job) && run_writers(job, [&](int64_t thread, Writer& writer) {
           return writer.write_positions(position_share(job, thread), all_columns(job));
         });
}

//   check every index, and keep its position's place in 32 bits
//   write in order, with that list as the only index
bool by_list(const Job& job) {
  job.note(Path::Listed);
  const Runtime::Buffer places = job.runtime().allocate(job.layout().positions * kPlaceBytes);
  if (!list_places(job, {.entries = places.get(), .type = Number::Int32, .last_only = false})) {
    return false;
  }
  const IndexOperand list{.run = {.data = places.get(),
                                  .step = kPlaceBytes,
                                  .type = Number::Int32,
                                  .size = job.layout().places,
                                  .stride = 1,
                                  .outside = Outside::Refuse},
                          .steps = &kPlaceBytes};
  Job listed = job;
  listed.indices = {&list, 1};
  return Writer(listed, job.input).write_positions(all_positions(job), all_columns(job));
}

bool serial(const Job& job) {
  if (job.schedule.listed) return by_list(job);
  if (!job.schedule.one_block) return by_positions(job);
  job.note(Path::OneBlock);
  Block block;
  if (!read_block(job, all_positions(job), block)) return false;
  start_places(job);
  Writer(job, job.input).write(block, all_columns(job));
  return true;
}

//   check every index
//   each thread: write its share of the columns, for every position
bool by_columns(const Job& job) {
  return may_start(job) && run_writers(job, [&](int64_t thread, Writer& writer) {
           return writer.write_positions(all_positions(job), column_share(job.schedule, thread));
         });
}

// Writes some positions into a private table. That may stand for only the start of input, in which
// case false can also mean an index beyond it.
bool write_privately(const Job& job, char* table, Range positions) {
  if (!job.schedule.table_rows)
    return Writer(job, table).write_positions(positions, all_columns(job));
  job.note(Path::PartOfTable);
  std::vector<IndexOperand> indices(job.indices.begin(), job.indices.end());
  indices[0].run.size = *job.schedule.table_rows;
  indices[0].run.outside = Outside::Refuse;
  Job within = job;
  within.indices = indices;
  return Writer(within, table).write_positions(positions, all_columns(job));
}

// After that has failed.
bool start_afresh(const Job& job) {
  if (!job.schedule.table_rows || !check_indices(job)) return false;
  start_places(job);
  return Writer(job, job.input).write_positions(all_positions(job), all_columns(job));
}

// Saves the pass that checks, where the table is much smaller than the indices:
//
//   before = draft = input
//   write every position into draft, and give up at a bad index
//   store the elements in which draft differs from before
//
// Input may change meanwhile where other workers write, so draft is not compared with it.
bool with_undo(const Job& job) {
  const int64_t bytes = job.schedule.table_bytes;
  const int64_t pitch = table_pitch(job.schedule);
  const Runtime::Buffer copies = job.runtime().allocate(2 * pitch);
  char* const before = copies.get();
  char* const draft = before + pitch;
  std::memcpy(before, job.input, bytes);
  std::memcpy(draft, before, bytes);
  if (!write_privately(job, draft, all_positions(job))) return start_afresh(job);
  job.kernels().store_changes(job.input, before, draft, bytes, job.problem.element_bytes());
  return true;
}

// Combines some elements of every table with input, a piece at a time.
void add_tables(const Job& job, const char* tables, int64_t pitch, Range elements) {
  constexpr int64_t kPieceBytes = 4 * kKiB;
  alignas(kLine) char before[kPieceBytes], after[kPieceBytes];
  const int64_t size = job.problem.element_bytes();
  const int64_t first = 0;
  for (int64_t at = elements.begin * size; at < elements.end * size; at += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, elements.end * size - at);
    std::memcpy(before, job.input + at, bytes);
    std::memcpy(after, before, bytes);
    const Row row{.length = bytes / size, .input_step = size, .values_step = size};
    const RowsKernel add = rows_kernel(job, row, Stores::Ordinary);
    for (int64_t table = 0; table < job.schedule.threads; ++table) {
      add({.base = after, .numbers = &first, .scale = 0},
          {.base = tables + table * pitch + at, .numbers = &first, .scale = 0}, /*count=*/1, row);
    }
    job.kernels().store_changes(job.input + at, before, after, bytes, size);
  }
}

// For updates whose order does not matter:
//
//   each thread: table = identity; write its even share of the positions there, or give up
//   each thread: for its even share of the elements, input <- every table, storing only what
//   changes
bool with_tables(const Job& job) {
  const int64_t threads = job.schedule.threads;
  const int64_t bytes = job.schedule.table_bytes;
  const int64_t pitch = table_pitch(job.schedule);
  const Runtime::Buffer tables = job.runtime().allocate(threads * pitch);
  std::atomic<bool> inside = true;
  job.runtime().parallel(threads, [&](int64_t thread) {
    char* const table = tables.get() + thread * pitch;
    fill_with_identity(job.problem, table, bytes);
    if (!write_privately(job, table, position_share(job, thread))) inside = false;
  });
  if (!inside) return start_afresh(job);

  start_places(job);
  job.runtime().parallel(threads, [&](int64_t thread) {
    add_tables(job, tables.get(), pitch,
               even_part(bytes / job.problem.element_bytes(), threads, thread));
  });
  return true;
}

//   each thread, for each of its stretches:
//     write a run of places as one long row, and any others by their indices
//
// The survey has checked the indices, and on threads that no place is in two shares.
bool by_ranges(const Job& job) {
  return run_writers(job, [&](int64_t thread, Writer& writer) {
    const Range own = even_part(std::ssize(job.shares), job.schedule.threads, thread);
    for (const Stretches& share : job.shares.subspan(own.begin, own.size())) {
      for (const Stretch& stretch : share) {
        if (stretch.step != 0) {
          writer.write_run(stretch);
        } else if (!writer.write_positions(stretch.positions, all_columns(job))) {
          return false;
        }
      }
    }
    return true;
  });
}

//   each thread: fill under its even share of the mask
bool fill_masked(const Job& job) {
  if (!job.problem.laid_out_alike || !job.problem.dense) {
    job.note(Path::MaskLines);
    fill_lines(job.mask, job.input, job.strides_under_mask, job.values, job.problem.element_bytes(),
               job.schedule.threads, job.machine);
    return true;
  }
  job.runtime().parallel(job.schedule.threads, [&](int64_t thread) {
    const Range part = even_part(job.mask.shape.count(), job.schedule.threads, thread);
    job.kernels().fill_masked(job.input + part.begin * job.problem.element_bytes(),
                              job.mask.data + part.begin, part.size(), job.values,
                              job.problem.element_bytes());
  });
  return true;
}

bool run_strategy(const Job& job) {
  switch (job.schedule.strategy) {
    case Strategy::Serial: return serial(job);
    case Strategy::Undo: return with_undo(job);
    case Strategy::Tables: return with_tables(job);
    case Strategy::Columns: return by_columns(job);
    case Strategy::Positions: return by_positions(job);
    case Strategy::Buckets: return by_buckets(job);
    case Strategy::Ranges: return by_ranges(job);
    case Strategy::Widened: return with_widened_table(job);
    case Strategy::MaskFill: break;
  }
  return fill_masked(job);
}

}  // namespace

bool execute(const Job& job) {
  job.note(job.schedule);
  job.note(Path::Folded, job.layout().folds_strips());
  job.note(Path::Overlapping, job.layout().overlapping);
  job.note(Path::Mask, job.problem.mask_bytes > 0 && job.schedule.strategy != Strategy::MaskFill);
  job.note(Path::Gathered, job.problem.update.gather.has_value());
  job.note(Path::Read, job.problem.update.reads);
  if (!run_strategy(job)) return false;
  finish_places(job);
  return true;
}

}  // namespace pypto::core
