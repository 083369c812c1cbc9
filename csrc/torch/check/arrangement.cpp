#include "check/arrangement.h"

namespace pypto {

Arrangement::Arrangement(int64_t rank, const Indices& given) {
  const auto check_rank = [&](int64_t used) {
    TORCH_CHECK_INDEX(used <= rank, "too many indices for tensor of dimension ", rank, " (got ",
                      used, ")");
  };
  check_rank(given.size());
  int64_t dim = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& tensor = index_at(given, i);
    if (!tensor.defined()) {
      place_dims.push_back(dim++);
      continue;
    }
    const at::ScalarType dtype = tensor.scalar_type();
    TORCH_CHECK_INDEX(c10::isIntegralType(dtype, /*includeBool=*/true),
                      "tensors used as indices must be integer or bool tensors, but one has dtype ",
                      dtype);
    indices.push_back({.tensor = tensor, .dim = dim, .count = 0});
    const Index& index = indices.back();
    adjacent = adjacent && std::ssize(place_dims) == indices.front().dim;
    position_rank = std::max(position_rank, index.is_mask() ? 1 : tensor.dim());
    dim += index.dims();
  }
  TORCH_CHECK(!indices.empty(), "indices holds no tensor; at least one index is needed");
  check_rank(dim);
  while (dim < rank) place_dims.push_back(dim++);
  // As in NumPy, the positions come first if a None parts two index tensors.
  position_dim = adjacent ? indices.front().dim : 0;
}

Arrangement::Arrangement(int64_t rank, int64_t dim, Tensor index)
    : position_dim(dim), position_rank(1) {
  indices.push_back({.tensor = std::move(index), .dim = dim, .count = 0});
  for (int64_t other = 0; other < rank; ++other) {
    if (other != dim) place_dims.push_back(other);
  }
}

}  // namespace pypto
