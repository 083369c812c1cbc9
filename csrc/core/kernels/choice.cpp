// Chooses among the builds of kernels.cpp. PYPTO_ONLY_ISA names the one that a library has, if it
// was built for one machine.
#include "core/kernels/kernels.h"

namespace pypto::core {

const Kernels& choose_kernels([[maybe_unused]] std::string_view capability) {
#if defined(PYPTO_ONLY_ISA)
  return PYPTO_ONLY_ISA::kKernels;
#else
  // ATEN_CPU_CAPABILITY can name an instruction set that the processor lacks.
  if (capability == "AVX512" && __builtin_cpu_supports("avx512bw")) return avx512::kKernels;
  if (capability.starts_with("AVX") && __builtin_cpu_supports("avx2")) return avx2::kKernels;
  return baseline::kKernels;
#endif
}

}  // namespace pypto::core
