#include "drop_in/counts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <atomic>

namespace pypto::drop_in {
namespace {

struct Count {
  std::atomic<int64_t> calls;
  std::atomic<int64_t> nanoseconds;
};
using Counts = Count[kOperators][kVerdicts];

Counts own_counts;
// In a file that several processes map, so one that is forked, or killed, is counted too. Only
// these are timed.
std::atomic<Counts*> shared_counts = nullptr;
thread_local bool visiting = false;

std::string share_counts(std::string path) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  TORCH_CHECK(file >= 0, "cannot open ", path, ": ", std::strerror(errno));
  void* memory = MAP_FAILED;
  if (ftruncate(file, sizeof(Counts)) == 0) {
    memory = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const int error = errno;
  close(file);
  TORCH_CHECK(memory != MAP_FAILED, "cannot map ", path, ": ", std::strerror(error));
  shared_counts = static_cast<Counts*>(memory);
  return path;
}

// A line "operator,verdict,calls,nanoseconds" for each pair. `whose` is "own" or "shared".
std::string list_counts(std::string whose) {
  const Counts* const counts = whose == "own" ? &own_counts : shared_counts.load();
  TORCH_CHECK(counts, "no counts are shared");
  std::string text;
  for (int op = 0; op < kOperators; ++op) {
    for (int verdict = 0; verdict < (op == kIndexPut ? kEmpty : kVerdicts); ++verdict) {
      const Count& count = (*counts)[op][verdict];
      text += c10::str(kOperatorNames[op], ",", kVerdictNames[verdict], ",", count.calls.load(),
                       ",", count.nanoseconds.load(), "\n");
    }
  }
  return text;
}

}  // namespace

Visit::Visit(Operator op)
    : op_(op), within_another_(op != kIndexPut && std::exchange(visiting, true)) {
  if (shared_counts.load(std::memory_order_relaxed)) start_ = std::chrono::steady_clock::now();
}

Visit::~Visit() {
  if (within_another_) return;
  if (op_ != kIndexPut) visiting = false;
  own_counts[op_][verdict_].calls.fetch_add(1, std::memory_order_relaxed);
  if (start_ == decltype(start_){}) return;
  Count& count = (*shared_counts.load())[op_][verdict_];
  count.calls.fetch_add(1, std::memory_order_relaxed);
  const std::chrono::nanoseconds taken = std::chrono::steady_clock::now() - start_;
  count.nanoseconds.fetch_add(taken.count(), std::memory_order_relaxed);
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_share_drop_in_counts(str path) -> str", share_counts);
  m.def("_drop_in_counts(str whose) -> str", list_counts);
}

}  // namespace pypto::drop_in
