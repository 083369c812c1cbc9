// Walking some columns of a place as pieces of rows.
#pragma once

#include "core/cpu/job.h"

namespace pypto::core {

// Part of one strip's row. Offsets are in bytes from the start of the place.
struct Piece {
  int64_t input_offset;
  int64_t values_offset;
  int64_t factors_offset;
  int64_t column;
  Row row;
};

inline Row whole_row(const Job& job) {
  const Axis& row = job.layout().row;
  return {.length = row.size,
          .input_step = row.input_stride * job.problem.element_bytes(),
          .values_step = row.values_stride * job.problem.element_bytes(),
          .ahead_bytes = job.thresholds().ahead_bytes,
          .prefetch = job.schedule.prefetch,
          .takes_turns = job.schedule.takes_turns,
          .negate_input = job.negation.input,
          .negate_values = job.negation.values,
          .alpha = job.problem.update.alpha,
          .factor_step = row.factor_stride * job.problem.element_bytes(),
          .factor_span = job.layout().factor_span};
}

// Calls visit(const Piece&) for pieces that are no longer than a tile's columns.
template <class Visit>
void for_each_piece(const Job& job, Range columns, Visit visit) {
  const Layout& layout = job.layout();
  const int64_t width = layout.row.size;
  const int rank = layout.elementwise ? 0 : layout.strip_rank;
  Piece piece{.input_offset = 0,
              .values_offset = 0,
              .factors_offset = 0,
              .column = columns.begin,
              .row = whole_row(job)};

  int64_t counters[std::tuple_size_v<decltype(layout.strip_axes)>];
  int64_t input_start = 0;
  int64_t values_start = 0;
  int64_t factors_start = 0;
  const auto advance = [&](int dim, int64_t by) {
    counters[dim] += by;
    input_start += by * layout.strip_axes[dim].input_stride * job.problem.element_bytes();
    values_start += by * layout.strip_axes[dim].values_stride * job.problem.element_bytes();
    factors_start += by * layout.strip_axes[dim].factor_stride * job.problem.element_bytes();
  };
  int64_t strip = columns.begin < width ? 0 : columns.begin / width;
  int64_t within = columns.begin - strip * width;
  for (int dim = rank - 1; dim >= 0; --dim) {
    counters[dim] = 0;
    advance(dim, strip % layout.strip_axes[dim].size);
    strip /= layout.strip_axes[dim].size;
  }

  while (piece.column < columns.end) {
    piece.row.length =
        std::min({width - within, columns.end - piece.column, job.schedule.tile.columns});
    piece.input_offset = input_start + within * piece.row.input_step;
    piece.values_offset = values_start + within * piece.row.values_step;
    const int64_t spans = layout.factor_span == 1 ? within : within / layout.factor_span;
    piece.factors_offset = factors_start + spans * piece.row.factor_step;
    piece.row.factor_phase = within - spans * layout.factor_span;
    visit(piece);
    piece.column += piece.row.length;
    within += piece.row.length;
    if (within < width) continue;
    within = 0;
    for (int dim = rank - 1; dim >= 0; --dim) {
      advance(dim, 1);
      if (counters[dim] < layout.strip_axes[dim].size) break;
      advance(dim, -counters[dim]);
    }
  }
}

}  // namespace pypto::core
