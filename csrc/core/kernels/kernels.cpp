// Compiled once for each instruction set, with PYPTO_ISA naming the namespace of its table.
#include "core/kernels/changes.h"
#include "core/kernels/divide.h"
#include "core/kernels/dots.h"
#include "core/kernels/factors.h"
#include "core/kernels/locate.h"
#include "core/kernels/masks.h"
#include "core/kernels/precise.h"
#include "core/kernels/rows.h"
#include "core/kernels/running.h"
#include "core/kernels/scatter.h"
#include "core/kernels/segments.h"

namespace pypto::core {
namespace {

#if defined(__AVX512F__)
constexpr const char* kName = "avx512";
#elif defined(__AVX2__)
constexpr const char* kName = "avx2";
#elif defined(__ARM_NEON)
constexpr const char* kName = "neon";
#else
constexpr const char* kName = "baseline";
#endif

ScatterKernel select_scatter(const ScatterForm& form) {
  const auto choose = [&]<class R, class T, int Bytes>(R, T, Width<Bytes>) {
    if constexpr (std::is_same_v<T, Half>) return scatter_for<R, T, Bytes>(form);
    return baseline_scatter(form);
  };
  return with_fixed_row(form.combine, form.number, form.row_bytes, choose);
}

}  // namespace

const Kernels PYPTO_ISA::kKernels = {
    .name = kName,
    .locate = locate,
    .list = list,
    .rows = select_rows,
    .scatter = select_scatter,
    .precise = select_precise,
    .running = select_running,
    .divide = select_divide,
    .factors = select_factors,
    .dots = select_dots,
    .segments = select_segments,
    .count_true = count_true,
    .fill_masked = fill_masked,
    .store_changes = store_changes,
};

}  // namespace pypto::core
