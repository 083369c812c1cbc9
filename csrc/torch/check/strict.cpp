#include "check/strict.h"

#include "check/derived.h"
#include "core/plan/tiles.h"
#include "dtypes.h"

namespace pypto {
namespace {

constexpr int64_t kMaxRank = 4;
constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();

template <class Int>
void check_not_empty(const Tensor& tensor, const std::string& name) {
  const auto shape = sizes_of<Int>(tensor);
  for (const Int& size : shape) {
    TORCH_CHECK(!same<Int>(size, 0), "strict: ", name, " has shape ", shape,
                "; expected no empty dimension");
  }
}

// Returns the common length.
template <class Int>
Int check_index_rules(const Arguments& a) {
  const auto count = static_cast<int64_t>(a.indices.size());
  TORCH_CHECK(count > 0, "strict: indices holds 0 tensors; at least one index is needed");
  TORCH_CHECK_INDEX(count <= a.self.dim(), "strict: indices holds ", count,
                    " tensors; expected 1 to input.dim(), which is ", a.self.dim());
  Int length = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor& index = index_at(a.indices, i);
    const std::string name = c10::str("indices[", i, "]");
    TORCH_CHECK(index.defined(), "strict: ", name, " is None; expected a 1-D integer tensor");
    TORCH_CHECK(index.scalar_type() != at::kBool, "strict: ", name,
                " is a bool mask; expected a 1-D integer tensor");
    TORCH_CHECK_INDEX(c10::isIntegralType(index.scalar_type(), /*includeBool=*/false),
                      "strict: ", name, " has dtype ", index.scalar_type(),
                      "; expected an integer dtype");
    const auto shape = sizes_of<Int>(index);
    TORCH_CHECK(shape.size() == 1, "strict: ", name, " has shape ", shape,
                "; expected one dimension");
    check_not_empty<Int>(index, name);
    if (i == 0) length = shape[0];
    TORCH_CHECK_INDEX(!differ(shape[0], length), "strict: ", name, " has length ", shape[0],
                      "; expected that of indices[0], ", length);
  }
  return length;
}

int64_t concrete(int64_t size) { return size; }
int64_t concrete(const c10::SymInt& size) { return size.guard_int(__FILE__, __LINE__); }

}  // namespace

template <class Int>
void check_contract(const Arguments& a) {
  const at::ScalarType dtype = a.self.scalar_type();
  TORCH_CHECK(is_pypto_dtype(dtype), "strict: input has dtype ", dtype,
              "; expected an 8, 16, 32 or 64-bit integer, bfloat16, float16 or float32");
  TORCH_CHECK(a.values.scalar_type() == dtype, "strict: values has dtype ", a.values.scalar_type(),
              "; expected input's, ", dtype);

  const auto sizes = sizes_of<Int>(a.self);
  TORCH_CHECK(!sizes.empty() && std::ssize(sizes) <= kMaxRank, "strict: input has ", sizes.size(),
              " dimensions; expected 1 to ", kMaxRank);
  const Int elements = at::symint::numel<Int>(a.self);
  TORCH_CHECK(!known(elements) || elements <= kMaxElements, "strict: input has ", elements,
              " elements; expected at most ", kMaxElements);
  check_not_empty<Int>(a.self, "input");

  c10::SmallVector<Int, kMaxRank> expected{check_index_rules<Int>(a)};
  expected.append(sizes.begin() + a.indices.size(), sizes.end());
  check_not_empty<Int>(a.values, "values");
  const auto gathered = gathered_shape<Int>(a, /*dim=*/0);
  const c10::ArrayRef<Int> shape = gathered;
  TORCH_CHECK(std::equal(shape.begin(), shape.end(), expected.begin(), expected.end(),
                         [](const Int& got, const Int& wanted) { return !differ(got, wanted); }),
              "strict: values has shape ", shape, "; expected ", c10::ArrayRef<Int>(expected));
}

template <class Int>
void check_strict_tile(const Arguments& a, const Selection<Int>& selection) {
  if (!a.options.strict || !a.options.tile_shape) return;
  if (!std::all_of(selection.shape.begin(), selection.shape.end(),
                   [](const Int& size) { return known(size); })) {
    return;
  }
  std::vector<core::IndexedAxis> indexed;
  for (const Index& index : selection.indices) {
    indexed.push_back(
        {.size = 1, .input_stride = 1, .type = number_of(index.tensor.scalar_type())});
  }
  std::vector<int64_t> shape{core::kHuge};
  for (size_t dim = 1; dim < selection.shape.size(); ++dim) {
    shape.push_back(concrete(selection.shape[dim]));
  }
  core::Problem problem;
  problem.shape = shape;
  problem.indexed = indexed;
  problem.value_bytes = a.self.element_size();
  problem.tile = a.options.tile();
  problem.view = a.options.view_shape;
  const core::Target target = core::smallest_npu();
  // A tile that fits at any index length leaves a symbolic length free.
  if (core::tile_bytes(problem, core::complete_tile(problem), target) <= target.buffer_bytes) {
    return;
  }
  shape[0] = concrete(selection.shape[0]);
  core::check_tile_fits(problem, core::complete_tile(problem), target);
}

template void check_contract<int64_t>(const Arguments&);
template void check_contract<c10::SymInt>(const Arguments&);
template void check_strict_tile(const Arguments&, const Selection<int64_t>&);
template void check_strict_tile(const Arguments&, const Selection<c10::SymInt>&);

}  // namespace pypto
