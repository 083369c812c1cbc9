#include "core/cpu/call.h"

#include "core/cpu/by_segments.h"
#include "core/cpu/masks.h"
#include "core/cpu/order.h"
#include "core/cpu/tally.h"

namespace pypto::core {
namespace {

// What follows the positions beside the indices. kElements is input itself, in an elementwise
// layout.
enum Walker : size_t { kValues, kElements, kFactors, kGather, kWalkers };

}  // namespace

CpuCall::CpuCall(const Problem& problem, const Operands& operands, const Machine& machine)
    : problem_(problem),
      operands_(operands),
      machine_(machine),
      schedule_(outline(problem, machine.target)),
      grid_(operands.indices.size() + (problem.update.derives() ? kWalkers : kFactors),
            problem.position_rank + schedule_.layout.strip_rank),
      indices_(operands.indices.size()) {
  if (schedule_.layout.columns == 0) return;
  lay_out_positions();
  problem_.in_line = grid_.sizes().size() == 1;
  if (wants_sample(problem_, machine.target, schedule_)) {
    list_masks();
    problem_.sample = sample_indices(job(0));
  }
  complete(problem_, machine.target, schedule_);
}

void CpuCall::lay_out_positions() {
  const Layout& layout = schedule_.layout;
  const size_t count = operands_.indices.size();
  const int64_t rank = problem_.position_rank;
  const Update& update = problem_.update;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t dim = problem_.position_dim + i;
    grid_.add(problem_.shape[dim], [&](size_t k) -> int64_t {
      const auto step = [&](const Strided& shape, bool gathered) {
        if (gathered) return int64_t{0};
        return shape.broadcast_stride(std::ssize(problem_.shape), dim) * problem_.value_bytes;
      };
      if (k == count + kValues) return step(operands_.values_shape, update.gather.has_value());
      if (k == count + kElements) return 0;
      if (k == count + kFactors) return step(operands_.factors_shape, false);
      if (k == count + kGather) {
        return operands_.gather_shape.broadcast_stride(rank, i) * size_of(operands_.gather_type);
      }
      const IndexData& index = operands_.indices[k];
      const int64_t stride =
          index.is_mask ? i == rank - 1 && index.count > 1 : index.shape.broadcast_stride(rank, i);
      return stride * problem_.indexed[k].index_bytes();
    });
  }
  if (layout.elementwise) {
    for (const Axis& axis : layout.strips()) {
      grid_.add(axis.size, [&](size_t k) -> int64_t {
        if (k == count + kElements) return axis.input_stride;
        if (k == count + kFactors) return axis.factor_stride * problem_.element_bytes();
        return k == count + kValues ? axis.values_stride * problem_.element_bytes() : 0;
      });
    }
  }
  for (size_t k = 0; k < count; ++k) {
    const IndexedAxis& axis = problem_.indexed[k];
    indices_[k] = {.entries = {.data = static_cast<const char*>(operands_.indices[k].data),
                               .step = grid_.steps(k).back(),
                               .type = axis.type,
                               .size = axis.size,
                               .stride = layout.units_between(axis),
                               .outside = problem_.update.outside},
                   .steps = grid_.steps(k).data()};
  }
}

// Replaces each mask with a list of the offsets that it selects, unless that has been done.
void CpuCall::list_masks() {
  if (!offsets_of_masks_.empty()) return;
  for (size_t k = 0; k < operands_.indices.size(); ++k) {
    const IndexData& index = operands_.indices[k];
    if (!index.is_mask) continue;
    const IndexedAxis& axis = problem_.indexed[k];
    const Mask mask{.data = static_cast<const uint8_t*>(index.data), .shape = index.shape};
    offsets_of_masks_.push_back(mask_offsets(mask, index.count, index.input_strides,
                                             axis.input_stride / problem_.parts(), axis.type,
                                             machine_));
    indices_[k].entries.data = offsets_of_masks_.back().get();
  }
}

Derivation CpuCall::derivation() const {
  const Update& update = problem_.update;
  if (!update.derives()) return {};
  const size_t count = operands_.indices.size();
  Derivation how{};
  how.factors = operands_.factors;
  how.factors_steps = grid_.steps(count + kFactors).data();
  if (!update.gather) return how;
  how.values_pitch =
      operands_.values_shape.broadcast_stride(std::ssize(problem_.shape), problem_.position_dim) *
      problem_.value_bytes;
  how.index = {.entries = {.data = static_cast<const char*>(operands_.gather_data),
                           .step = grid_.steps(count + kGather).back(),
                           .type = operands_.gather_type,
                           .size = operands_.values_shape.sizes[problem_.position_dim],
                           .stride = 0,
                           .outside = *update.gather},
               .steps = grid_.steps(count + kGather).data()};
  return how;
}

Job CpuCall::job(int64_t part, const Tally* tally) const {
  const size_t count = operands_.indices.size();
  const int64_t size = problem_.element_bytes();
  const bool elementwise = schedule_.layout.lists_strips();
  const IndexData& first = operands_.indices.front();
  return {.problem = problem_,
          .schedule = schedule_,
          .machine = machine_,
          .input = operands_.input + part * size,
          .values = operands_.values + part * size,
          .negation = part == 0 ? operands_.real : operands_.imaginary,
          .indices = {indices_.data(), count},
          .position_sizes = grid_.sizes(),
          .values_steps = grid_.steps(count + kValues).data(),
          .values_step = problem_.values_step && !elementwise
                             ? std::optional(*problem_.values_step * size)
                             : std::nullopt,
          .derivation = derivation(),
          .element_steps = elementwise ? grid_.steps(count + kElements).data() : nullptr,
          .mask = {.data = static_cast<const uint8_t*>(first.data), .shape = first.shape},
          .strides_under_mask = first.input_strides,
          .segments = operands_.segments,
          .tally = tally};
}

bool CpuCall::check() {
  if (schedule_.layout.columns == 0) return true;
  list_masks();
  return check_indices(job(0));
}

std::optional<int64_t> CpuCall::list(const PlaceList& places) {
  list_masks();
  return list_places(job(0), places);
}

std::optional<SegmentLists> CpuCall::sort() {
  list_masks();
  return list_segments(job(0), /*sorts=*/true);
}

bool CpuCall::run() {
  if (schedule_.layout.columns == 0) return true;
  if (schedule_.strategy != Strategy::MaskFill) list_masks();
  const auto run_parts = [&](const Tally* tally) {
    return execute(job(0, tally)) &&
           (operands_.real == operands_.imaginary || execute(job(1, tally)));
  };
  if (!problem_.update.looks_first()) return run_parts(nullptr);
  Tally tally;
  return tally.take(job(0)) && run_parts(&tally);
}

}  // namespace pypto::core
