#include "cpu/runtime.h"

#include <ATen/Version.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

namespace pypto::cpu {
namespace {

// Large scratch is fresh memory, and faulting it in 4 KiB at a time can cost more than using it.
void ask_for_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 * core::kMiB;
  if (bytes < 2 * kHugePage) return;
  const int64_t head = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(data + head, (bytes - head) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

class TorchRuntime final : public Runtime {
 public:
  void parallel(int64_t count, const std::function<void(int64_t)>& task) override {
    run_tasks(count, task);
  }

  Buffer allocate(int64_t bytes) override {
    const auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(bytes));
    char* const data = static_cast<char*>(owner->get());
    ask_for_huge_pages(data, bytes);
    return {owner, data};
  }
};

}  // namespace

Runtime& torch_runtime() {
  static TorchRuntime runtime;
  return runtime;
}

const Kernels& chosen_kernels() {
  static const Kernels* const kernels = [] {
#if defined(__x86_64__)
    // The variable can name an instruction set that the processor lacks.
    const std::string capability = at::get_cpu_capability();
    if (capability == "AVX512" && __builtin_cpu_supports("avx512bw")) return &avx512::kKernels;
    if (capability.starts_with("AVX") && __builtin_cpu_supports("avx2")) return &avx2::kKernels;
#endif
    return &baseline::kKernels;
  }();
  return *kernels;
}

}  // namespace pypto::cpu
