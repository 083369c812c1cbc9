// Comparing sizes that may be plain, symbolic, or unknown until the call has data.
#pragma once

#include <ATen/core/Tensor.h>

namespace pypto {

// The number of true entries of a mask that has no data.
inline constexpr int64_t kUnknown = -1;

template <class Int>
c10::ArrayRef<Int> sizes_of(const at::Tensor& tensor) {
  if constexpr (std::is_same_v<Int, int64_t>) {
    return tensor.sizes();
  } else {
    return tensor.sym_sizes();
  }
}

inline bool known(int64_t size) { return size != kUnknown; }
inline bool known(const c10::SymInt& size) {
  return size.is_heap_allocated() ? size.has_hint() : known(size.as_int_unchecked());
}

// Both are false where the answer depends on data. The kernel that has the data checks again.
template <class Int>
bool same(const Int& a, const std::type_identity_t<Int>& b) {
  return known(a) && known(b) && a == b;
}

template <class Int>
bool differ(const Int& a, const std::type_identity_t<Int>& b) {
  return known(a) && known(b) && a != b;
}

// False only where it is sure not to.
template <class Int>
bool broadcasts_to(c10::ArrayRef<Int> shape, c10::ArrayRef<Int> whole) {
  bool fits = shape.size() <= whole.size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = !(differ(shape[i], whole[whole.size() - shape.size() + i]) && differ<Int>(shape[i], 1));
  }
  return fits;
}

}  // namespace pypto
