// The Meta key: shapes, and every check that needs no data, on symbolic sizes.
#include <ATen/ops/empty_like.h>

#include "check/strict.h"
#include "registration.h"

namespace pypto {
namespace {

void index_put_meta_(c10::DispatchKeySet /*keys*/, const Arguments& a) {
  check_strict_tile(a, check_call<c10::SymInt>(a, count_unknown));
}

Tensor index_put_meta(c10::DispatchKeySet keys, const Arguments& a) {
  index_put_meta_(keys, a);
  return at::empty_like(a.self);
}

Tensor backward_meta(const Tensor& grad, const Indices& /*indices*/,
                     c10::SymIntArrayRef values_shape, bool /*accumulate*/, bool /*skip*/,
                     bool /*unique*/) {
  return grad.new_empty_symint(values_shape);
}

}  // namespace

TORCH_LIBRARY_IMPL(pypto, Meta, m) {
  implement<index_put_meta_>(m);
  implement<index_put_meta>(m);
  m.impl("_index_put_backward", TORCH_FN(backward_meta));
}

}  // namespace pypto
