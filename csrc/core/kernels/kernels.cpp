// Compiled once for each instruction set, with PYPTO_ISA naming the namespace of its table.
#include "core/kernels/changes.h"
#include "core/kernels/locate.h"
#include "core/kernels/masks.h"
#include "core/kernels/precise.h"
#include "core/kernels/rows.h"
#include "core/kernels/scatter.h"
#include "core/kernels/sort.h"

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

}  // namespace

const Kernels PYPTO_ISA::kKernels = {kName, locate, select_rows, select_scatter, select_precise,
                                     tally, deal,   count_true,  fill_masked,    store_changes};

}  // namespace pypto::core
