#include "cpu/threads.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cfenv>

#include "core/cpu/system.h"

namespace pypto::cpu {
namespace {

// GNU OpenMP's workers do not survive a fork, and a child that asks for them waits for ever. So the
// forking thread ends its workers first, and either process starts new ones when it needs them.
// That also spares PyTorch's own operators in the child a pool that only we had started. Nothing is
// done until a call of ours first asks for threads.
class ForkGuard {
 public:
  static bool pool_is_lost() {
    static const ForkGuard guard;
    return pool_is_lost_.load(std::memory_order_relaxed);
  }

 private:
  ForkGuard() {
    void* const runtime = find_runtime();
    // LLVM's and Intel's runtimes, which have this, start afresh in a child by themselves.
    if (!runtime || dlsym(runtime, "__kmpc_fork_call")) return;
    // Older releases lack it.
    pause_ = reinterpret_cast<Pause>(dlsym(runtime, "omp_pause_resource_all"));
    // Whatever ran before the fork may have started workers.
    pool_is_lost_ = core::is_forked();
    pthread_atfork([] { paused_ = !pool_is_lost_ && pause_ && pause_(kSoftPause) == 0; }, nullptr,
                   [] { pool_is_lost_ = !paused_; });
  }

  using Pause = int (*)(int kind);
  static constexpr int kSoftPause = 1;

  // The one that torch's calls go to: a process may hold several.
  static void* find_runtime() {
    const void* const function = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    Dl_info found;
    return function && dladdr(function, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                                                : nullptr;
  }

  static inline Pause pause_ = nullptr;
  static inline thread_local bool paused_ = false;
  static inline std::atomic<bool> pool_is_lost_ = false;
};

// at::parallel_for is a template, so here it would call the OpenMP runtime of our compiler, which
// need not be torch's. A TensorIterator runs the copy that is compiled into torch. Its operand has
// one byte for each task, so an address gives a task's number.
void on_the_pool(int64_t count, c10::function_ref<void(int64_t begin, int64_t end)> work) {
  std::vector<char> bytes(count);
  const at::Tensor tasks = at::from_blob(bytes.data(), {count}, at::kChar);
  at::TensorIteratorConfig().add_const_input(tasks).build().for_each(
      [&](char** first, const int64_t* /*strides*/, int64_t length, int64_t /*rows*/) {
        const int64_t begin = first[0] - bytes.data();
        work(begin, begin + length);
      },
      /*grain_size=*/1);
}

}  // namespace

int64_t available_threads() {
  return ForkGuard::pool_is_lost() || at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (count == 1 || ForkGuard::pool_is_lost()) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  // Flushing denormals is a mode of one thread. A worker keeps the mode that it started in.
  std::fenv_t callers;
  std::fegetenv(&callers);
  const pthread_t caller = pthread_self();
  on_the_pool(count, [&](int64_t begin, int64_t end) {
    const bool is_worker = !pthread_equal(pthread_self(), caller);
    std::fenv_t own;
    if (is_worker) {
      std::fegetenv(&own);
      std::fesetenv(&callers);
    }
    const auto restore = c10::make_scope_exit([&] {
      if (is_worker) std::fesetenv(&own);
    });
    for (int64_t i = begin; i < end; ++i) task(i);
  });
}

}  // namespace pypto::cpu
