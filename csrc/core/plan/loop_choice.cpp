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
  return is_plain(problem, row) && with_fixed_row(problem.update.combine, problem.number,
                                                  row.length * problem.element_bytes(), kExists);
}

Loop row_loop(const Problem& problem, const Row& row, bool stream, const Thresholds& thresholds) {
  if (is_fixed(problem, row)) return Loop::Fixed;
  if (row.negate_input || row.negate_values ||
      !with_tuned_type(problem.update.combine, problem.number, kExists)) {
    return Loop::General;
  }
  const int64_t size = problem.element_bytes();
  const bool fill = row.values_step == 0;
  if (row.input_step != size || (!fill && row.values_step != size)) return Loop::Strided;
  const int64_t bytes = row.length * size;
  if (bytes < kLine) return fill ? Loop::ShortFill : Loop::Short;
  if (stream && problem.update.overwrites()) return fill ? Loop::StreamedFill : Loop::Streamed;
  if (fill) return Loop::LinesFill;
  return bytes >= thresholds.min_interleaved_bytes ? Loop::Interleaved : Loop::Lines;
}

Loop scatter_loop(Outside outside, bool dense) {
  if (outside == Outside::Skip) return dense ? Loop::DensePadded : Loop::Padded;
  return dense ? Loop::DenseScatter : Loop::Scatter;
}

Loop precise_loop(const Problem& problem, const Row& row) {
  const bool tuned =
      is_plain(problem, row) && with_precise_type(problem.number, *problem.precise, kExists);
  return tuned ? Loop::Precise : Loop::GeneralPrecise;
}

}  // namespace pypto::core
