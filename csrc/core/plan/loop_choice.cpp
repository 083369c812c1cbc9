#include "core/plan/loop_choice.h"

namespace pypto::core {
namespace {

bool is_plain(const Problem& problem, const Row& row) {
  const int64_t size = problem.element_bytes();
  return !row.negate_input && !row.negate_values &&
         (row.length == 1 || (row.input_step == size && row.values_step == size));
}

}  // namespace

bool is_fixed(const Problem& problem, const Row& row) {
  return is_plain(problem, row) && problem.update.alpha == 1 &&
         with_fixed_row(problem.update.combine, problem.number,
                        row.length * problem.element_bytes(), kExists);
}

Stores choose_stores(const Update& update, const Extent& extent, const Thresholds& t) {
  if (!update.overwrites() || update.reads || extent.table_bytes < t.cold_table_bytes ||
      extent.row_bytes < (extent.row_bytes % kLine == 0 ? kLine : t.long_row_bytes)) {
    return Stores::Ordinary;
  }
  return times(extent.rows, extent.row_bytes) >= t.min_stream_bytes ? Stores::Streamed
                                                                    : Stores::Ordinary;
}

Loop row_loop(const Problem& problem, const Row& row, Stores stores, const Thresholds& thresholds) {
  if (is_fixed(problem, row)) return Loop::Fixed;
  if (problem.update.alpha != 1) return Loop::Scaled;
  if (row.negate_input || row.negate_values ||
      !with_tuned_type(problem.update.combine, problem.number, kExists)) {
    return Loop::General;
  }
  const int64_t size = problem.element_bytes();
  const bool fill = row.values_step == 0;
  if (row.input_step != size || (!fill && row.values_step != size)) return Loop::Strided;
  const int64_t bytes = row.length * size;
  if (bytes < kLine) return fill ? Loop::ShortFill : Loop::Short;
  if (fill) return Loop::LinesFill;
  if (problem.update.reads) return Loop::Read;
  if (stores == Stores::Streamed) return Loop::Streamed;
  // The processor prefetches sorted places by itself, and a place that repeats is best finished at
  // once.
  const bool streams = problem.sample.order != Order::Scattered;
  // Rows that overlap in part must be finished one by one.
  const bool in_turns = row.takes_turns && !streams && !problem.self_overlap;
  return bytes >= thresholds.long_row_bytes && in_turns ? Loop::InTurns : Loop::Lines;
}

std::optional<Loop> factor_loop(const Problem& problem, Combine combine, const Row& row) {
  if (!is_plain(problem, row)) return std::nullopt;
  if (!with_factor_type(combine, problem.number, kExists)) return std::nullopt;
  const bool each = row.factor_span == 1 && row.factor_step == problem.element_bytes();
  return each ? Loop::Multiplied : Loop::Weighted;
}

std::optional<Loop> segment_loop(const Problem& problem, const Layout& layout) {
  const Update& update = problem.update;
  const Axis& row = layout.row;
  const bool is_contiguous = row.size == 1 || (row.input_stride == 1 && row.values_stride == 1);
  if (!is_contiguous || problem.negated || (update.derives() && !problem.in_line)) {
    return std::nullopt;
  }
  // Their loops for 16-bit floats sum in float32, where a larger count would not be exact.
  const bool suits = problem.element_bytes() == 2
                         ? sums_halves_in_float(problem) &&
                               (!update.averages() || layout.positions < (int64_t{1} << 24))
                         : !problem.precise && update.alpha == 1;
  if (!suits) return std::nullopt;
  Loop loop = Loop::Segments;
  if (update.factor == Factor::Given) {
    const bool shared = row.size == 1 || row.factor_stride == 0;
    if (!shared && (layout.factor_span > 1 || row.factor_stride != 1)) return std::nullopt;
    loop = shared ? Loop::WeightedSegments : Loop::MultipliedSegments;
  }
  const bool exists = with_segment_type(loop, update.combine, problem.number, kExists);
  return exists ? std::optional(loop) : std::nullopt;
}

Loop stage_loop(const Problem& problem, Row row) {
  row.negate_input = row.negate_values = 0;
  return factor_loop(problem, Combine::Overwrite, row).value_or(Loop::GeneralProducts);
}

Loop scatter_loop(const Update& update, int64_t row_elements, bool dense) {
  if (update.reads) return dense ? Loop::DenseGather : Loop::Gather;
  dense &= with_reduction(update.combine,
                          [=]<class R>(R) { return has_dense_scatter<R>(row_elements); });
  if (update.skips()) return dense ? Loop::DensePadded : Loop::Padded;
  return dense ? Loop::DenseScatter : Loop::Scatter;
}

bool sums_halves_in_float(const Problem& problem) {
  return problem.precise && with_precise_type(problem.number, *problem.precise, kExists);
}

Loop precise_loop(const Problem& problem, Row row) {
  row.values_step = problem.element_bytes();
  const bool tuned = is_plain(problem, row) && sums_halves_in_float(problem);
  return tuned ? Loop::Precise : Loop::GeneralPrecise;
}

bool stages_precise_values(const Problem& problem, const Row& row) {
  // Products have been staged already.
  return problem.update.factor == Factor::None && !is_plain(problem, row) &&
         precise_loop(problem, row) == Loop::Precise;
}

Loop divide_loop(Number number, const Row& row) {
  // A float's sign, flipped or not, plays no part in its division.
  const bool contiguous = row.length == 1 || row.input_step == size_of(number);
  return contiguous && with_common_float(number, kExists) ? Loop::Divide : Loop::GeneralDivide;
}

}  // namespace pypto::core
