#include "core/cpu/writer.h"

#include <atomic>

#include "core/cpu/crossed.h"
#include "core/cpu/ends.h"
#include "core/cpu/lookup.h"

namespace pypto::core {

void Writer::write(Block& block, Range columns) {
  if (sums_) sums_->keep_this_pass(block);
  if (block.count == 0) return;
  if (sums_) return sums_->add(block, columns);
  write_rows(block, columns);
}

void Writer::write_whole(Block& block, Range columns) {
  if (sums_) {
    sums_->keep_this_pass(block);
    Block singles;
    sums_->split_off_singles(block, singles);
    if (singles.count > 0) write_rows(singles, columns);
  }
  write(block, columns);
}

void Writer::write_rows(const Block& block, Range columns) {
  if (job_.problem.update.derives()) return write_derived(block, Sources(job_, block), columns);
  if (job_.schedule.crossed) return write_crossed(job_, input_, block, columns);
  const bool consecutive = block.from[block.count - 1] - block.from[0] == block.count - 1;
  RowsKernel kernel = nullptr;
  int64_t kernel_length = 0;
  for_each_piece(job_, columns, [&](const Piece& piece) {
    Row row = piece.row;
    Rows<char> to{
        .base = input_ + piece.input_offset, .numbers = block.to, .scale = job_.unit_bytes()};
    Rows<char> from{.base = const_cast<char*>(job_.values) + piece.values_offset,
                    .numbers = block.from,
                    .scale = job_.values_unit()};
    if (job_.problem.update.reads) {
      std::swap(to, from);
      std::swap(row.input_step, row.values_step);
    }
    // Of a read's loops, only that for long rows asks for the result's lines.
    const int64_t bytes = row.length * job_.problem.element_bytes();
    row.in_order =
        consecutive && job_.values_step == bytes && (!job_.problem.update.reads || bytes >= kLine);
    if (row.length != kernel_length) {
      kernel = rows_kernel(job_, row, job_.schedule.stores);
      kernel_length = row.length;
    }
    kernel(to, {.base = from.base, .numbers = from.numbers, .scale = from.scale}, block.count, row);
  });
}

void Writer::write_derived(const Block& block, const Sources& sources, Range columns) {
  const bool has_factors = job_.problem.update.factor != Factor::None;
  for_each_piece(job_, columns, [&](const Piece& piece) {
    const Rows<char> to{
        .base = input_ + piece.input_offset, .numbers = block.to, .scale = job_.unit_bytes()};
    if (const FactorKernel kernel = has_factors ? factor_kernel(job_, piece.row) : nullptr) {
      return kernel(to, sources.values(piece), sources.factors(piece), block.count, piece.row);
    }
    sources.for_each_batch(
        piece, [&](int64_t first, int64_t count, Rows<const char> from, const Row& row) {
          rows_kernel(job_, row, job_.schedule.stores)(to.after(first), from, count, row);
        });
  });
}

void Writer::flush(Range columns) {
  if (sums_) sums_->flush(columns);
}

bool Writer::scatter(Range positions, Range columns) {
  Scatter call{};
  call.values_step = job_.values_steps[0];
  call.prefetch = job_.schedule.prefetch;
  for (size_t k = 0; k < job_.indices.size(); ++k) {
    call.indices[k] = job_.indices[k].entries;
    call.indices[k].stride *= job_.unit_bytes();
  }
  const ScatterKernel kernel = scatter_kernel(job_, call, std::ssize(job_.indices));
  return for_each_batch(job_, positions, job_.schedule.tile.positions, [&](Range batch) {
    call.count = batch.size();
    for (size_t k = 0; k < job_.indices.size(); ++k) {
      call.indices[k].data = job_.indices[k].entries.data + batch.begin * call.indices[k].step;
    }
    bool inside = true;
    for_each_piece(job_, columns, [&](const Piece& piece) {
      call.input = input_ + piece.input_offset;
      call.values = job_.values + piece.values_offset + batch.begin * call.values_step;
      inside &= kernel(call);
    });
    return inside;
  });
}

bool Writer::write_positions(Range positions, Range columns) {
  if (job_.schedule.scatter) return scatter(positions, columns);
  const int64_t tile = job_.schedule.tile.positions;
  Block block;
  const bool inside =
      for_each_batch(job_, positions, std::min(tile, job_.schedule.block), [&](Range batch) {
        if (!read_block(job_, batch, block)) return false;
        if (batch.size() == positions.size()) {
          write_whole(block, columns);
        } else {
          write(block, columns);
        }
        return true;
      });
  if (inside) flush(columns);
  return inside;
}

bool run_writers(const Job& job, const std::function<bool(int64_t, Writer&)>& work) {
  const int64_t threads = job.schedule.threads;
  const bool has_slots = job.schedule.precise_slots > 0;
  std::vector<PreciseSums> sums;
  std::atomic<bool> inside = true;
  const auto on_every_thread = [&] {
    job.runtime().parallel(threads, [&](int64_t thread) {
      Writer writer(job, job.input, has_slots ? &sums[thread] : nullptr);
      do {
        if (!work(thread, writer)) inside = false;
      } while (inside && has_slots && sums[thread].next_pass());
    });
    return inside.load();
  };
  if (has_slots) {
    sums = std::vector<PreciseSums>(threads, PreciseSums(job));
    if (!on_every_thread()) return false;
    for (PreciseSums& each : sums) each.end_rehearsal();
  }
  start_places(job);
  return on_every_thread();
}

}  // namespace pypto::core
