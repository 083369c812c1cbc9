#include "groups/plain.h"

#include <ATen/record_function.h>

#include "autograd/history.h"
#include "cpu/along.h"
#include "cpu/memory.h"
#include "groups/index.h"
#include "groups/winners.h"
#include "tracking.h"

namespace pypto::groups {
namespace {

using core::Outside;

bool is_plain(const Tensor& tensor) {
  if (!is_ordinary(tensor) || tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_neg() || tensor.numel() == 0) {
    return false;
  }
  check_storage(tensor, "a tensor");
  return true;
}

bool takes(Function function, at::ScalarType dtype) {
  // The other means are widened or rounded down.
  if (dtype == at::kFloat || dtype == at::kDouble) return true;
  return function != Function::Mean &&
         (dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kInt || dtype == at::kLong);
}

Tensor zeros(c10::IntArrayRef shape, at::ScalarType dtype) {
  const Tensor result = cpu::new_result(shape, dtype);
  if (cpu::is_large(result)) return result.zero_();
  std::memset(result.mutable_data_ptr(), 0, result.nbytes());
  return result;
}

// Positions along one dimension, and their groups. Only pointers leave a position in none.
class Groups {
 public:
  Groups(Tensor index, int64_t dim, int64_t size, Outside outside)
      : index_(std::move(index)), dim_(dim), size_(size), outside_(outside) {}

  // These give an undefined tensor if an entry of the index is bad.
  Tensor sums(const Tensor& src) const {
    const Tensor totals = add(src, src.sizes());
    if (totals.defined() && needs_history(src)) {
      autograd::set_history(totals, {totals, indices(), src, {kAdds}});
    }
    return totals;
  }

  // In a shape that broadcasts to that of the sums of `src`.
  Tensor counts(const Tensor& src) const {
    c10::DimVector shape(src.dim(), 1);
    shape[dim_] = index_.numel();
    const Tensor one = unstable::empty_cpu({}, at::kInt);
    *one.mutable_data_ptr<int32_t>() = 1;
    return add(one, shape);
  }

  Tensor rows(const Tensor& table) const {
    cpu::Along call{.dim = dim_, .index = &index_, .shape = resized(table.sizes(), index_.numel())};
    call.options.update = {.outside = outside_, .reads = true};
    const Tensor result = outside_ == Outside::Skip
                              ? zeros(call.shape, table.scalar_type())
                              : cpu::new_result(call.shape, table.scalar_type());
    if (!cpu::run_along(call, table, result, nullptr)) return {};
    if (needs_history(table)) autograd::set_history_of_read(result, table, indices(), {kAdds});
    return result;
  }

  std::pair<Tensor, Tensor> extremes(const Tensor& src, bool greatest, bool keeps_limit) const {
    if (outside_ != Outside::Skip && !is_inside(index_, size_)) return {};
    const auto [best, found] =
        call_winners(std::nullopt, indices(), src, dim_, size_, greatest, keeps_limit);
    return {best, found};
  }

 private:
  // The updates that the Python code of these functions records for the backward pass.
  static constexpr core::Update kAdds{.combine = core::Combine::Sum, .outside = Outside::Skip};

  c10::DimVector resized(c10::IntArrayRef sizes, int64_t size) const {
    c10::DimVector shape(sizes);
    shape[dim_] = size;
    return shape;
  }

  Indices indices() const {
    Indices result;
    result.resize(dim_);
    result.push_back(index_);
    return result;
  }

  Tensor add(const Tensor& values, c10::IntArrayRef shape) const {
    cpu::Along call{.dim = dim_, .index = &index_, .shape = c10::DimVector(shape)};
    call.options.update = {.combine = core::Combine::Sum, .outside = outside_, .is_fresh = true};
    const Tensor totals = zeros(resized(shape, size_), values.scalar_type());
    return cpu::run_along(call, totals, values, nullptr) ? totals : Tensor();
  }

  const Tensor index_;
  const int64_t dim_;
  const int64_t size_;
  const Outside outside_;
};

std::optional<Groups> by_index(const PlainCall& call, int64_t dim) {
  const int64_t length = call.src.size(dim);
  if (call.function == Function::Gather) return Groups(call.index, dim, length, Outside::Refuse);
  if (call.index.numel() != length) return std::nullopt;
  const int64_t greatest = call.size < 0 ? call.index.max().item<int64_t>() : call.size - 1;
  if (greatest < 0 || greatest >= core::kMaxElements) return std::nullopt;
  return Groups(call.index, dim, greatest + 1, Outside::Refuse);
}

std::optional<Groups> by_pointers(const PlainCall& call) {
  const Tensor& pointers = call.index;
  const int64_t size = pointers.numel() - 1;
  const auto entry = [&](int64_t at) -> int64_t {
    return pointers.scalar_type() == at::kLong
               ? pointers.const_data_ptr<int64_t>()[at * pointers.stride(0)]
               : pointers.const_data_ptr<int32_t>()[at * pointers.stride(0)];
  };
  const bool gathers = call.function == Function::Gather;
  const int64_t length = gathers ? entry(size) : call.src.size(0);
  if (size == 0 || length <= 0 || (gathers && size != call.src.size(0))) return std::nullopt;
  const bool covers = entry(0) == 0 && entry(size) == length;
  return Groups(index_of_pointers(pointers, length), 0, size,
                covers ? Outside::Refuse : Outside::Skip);
}

// A count of 0 divides as 1 does.
Tensor divisors(const Tensor& counts, at::ScalarType dtype) {
  const Tensor result = cpu::new_result(counts.sizes(), dtype);
  const auto fill = [&](auto* to) {
    const int32_t* const from = counts.const_data_ptr<int32_t>();
    std::transform(from, from + counts.numel(), to, [](int32_t each) { return std::max(each, 1); });
  };
  dtype == at::kFloat ? fill(result.mutable_data_ptr<float>())
                      : fill(result.mutable_data_ptr<double>());
  return result;
}

}  // namespace

std::optional<std::pair<Tensor, Tensor>> try_plain(const PlainCall& call) {
  const Tensor &src = call.src, &index = call.index;
  const int64_t dim = call.dim < 0 ? call.dim + src.dim() : call.dim;
  if (!is_plain(src) || !is_plain(index) || !takes(call.function, src.scalar_type()) ||
      (index.scalar_type() != at::kLong && index.scalar_type() != at::kInt) || index.dim() != 1 ||
      dim < 0 || dim >= src.dim() || src.size(dim) > core::kMaxListed) {
    return std::nullopt;
  }
  const bool compares = call.function == Function::Min || call.function == Function::Max;
  RECORD_FUNCTION(compares ? "pypto::extremes" : "pypto::groups",
                  c10::ArrayRef<const c10::IValue>{});
  const std::optional<Groups> groups = call.has_pointers ? by_pointers(call) : by_index(call, dim);
  if (!groups) return std::nullopt;
  std::pair<Tensor, Tensor> result;
  if (compares) {
    result = groups->extremes(src, call.function == Function::Max, call.has_pointers);
  } else {
    result.first = call.function == Function::Gather ? groups->rows(src) : groups->sums(src);
  }
  if (!result.first.defined()) return std::nullopt;
  if (call.function == Function::Mean) {
    const Tensor counts = groups->counts(src);
    if (!counts.defined()) return std::nullopt;
    result.first.div_(divisors(counts, src.scalar_type()));
  }
  return result;
}

}  // namespace pypto::groups
