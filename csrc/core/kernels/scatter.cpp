// The scatter loops are scalar, and most of the kernels' code, so all instruction sets share them.
// Only those of float16 are in kernels.cpp, since AVX2 has an instruction that converts one.
#include "core/kernels/scatter.h"

namespace pypto::core {

ScatterKernel baseline_scatter(const ScatterForm& form) {
  const auto choose = [&]<class R, class T, int Bytes>(R, T, Width<Bytes>) -> ScatterKernel {
    if constexpr (!std::is_same_v<T, Half>) return scatter_for<R, T, Bytes>(form);
    return nullptr;
  };
  return with_fixed_row(form.combine, form.number, form.row_bytes, choose);
}

}  // namespace pypto::core
