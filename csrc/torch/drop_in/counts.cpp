#include "drop_in/counts.h"

#include <ATen/record_function.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>

namespace pypto::drop_in {
namespace {

struct Count {
  std::atomic<int64_t> calls;
  std::atomic<int64_t> nanoseconds;
};
using Counts = Count[kOperators][kVerdicts];

Counts own_counts;

// Our own operators, which torch_scatter's functions are made of.
constexpr std::string_view kExtremes = "scatter_max/min", kOwn = "pypto_ext's own";
// The report's other lines: those operators, what Python times, and PyTorch's indexed operators
// that we do not serve.
constexpr std::string_view kOthers[] = {kExtremes,
                                        kOwn,
                                        "compiling",
                                        "backend",
                                        "inductor",
                                        "embedding_bag",
                                        "_embedding_bag_backward",
                                        "bincount",
                                        "histc",
                                        "segment_reduce",
                                        "take",
                                        "put_",
                                        "masked_scatter_",
                                        "masked_select"};

// In a file that several processes map, so one that is forked, or killed, is counted too. Only
// these are timed.
struct Shared {
  Counts counts;
  Count others[std::size(kOthers)];
  // When the first of any of them began, by `now`. 0 until then.
  std::atomic<int64_t> first;
};
std::atomic<Shared*> shared_counts = nullptr;
thread_local bool visiting = false;
// How many visits, compilations and compiled graphs are being timed. An operator inside one counts
// towards its time.
thread_local int enclosing = 0;

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void add_call(Count& count, int64_t start) {
  count.calls.fetch_add(1, std::memory_order_relaxed);
  count.nanoseconds.fetch_add(now() - start, std::memory_order_relaxed);
  std::atomic<int64_t>& first = shared_counts.load()->first;
  for (int64_t known = first;
       (known == 0 || start < known) && !first.compare_exchange_weak(known, start);) {
  }
}

Count* other_named(std::string_view name) {
  const auto* const found = std::ranges::find(kOthers, name);
  Shared* const shared = shared_counts.load();
  return shared && found != std::end(kOthers) ? &shared->others[found - kOthers] : nullptr;
}

int64_t begin_for_report() {
  ++enclosing;
  return now();
}

void note_for_report(std::string what, int64_t start) {
  enclosing = std::max(enclosing - 1, 0);
  if (Count* const count = other_named(what)) add_call(*count, start);
}

// As for a Visit, what such an operator calls is part of its own time.
struct Unserved final : at::ObserverContext {
  explicit Unserved(Count& own) : count(own) {}
  Count& count;
  const int64_t start = now();
};
thread_local bool in_unserved = false;

Count* count_of(std::string_view name) {
  if (name.starts_with("aten::")) return other_named(name.substr(6));
  if (enclosing > 0) return nullptr;
  const auto is_any = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
  };
  if (is_any({"pypto::extremes", "pypto::_winners", "PyptoWinners"})) return other_named(kExtremes);
  const bool is_own = is_any({"pypto::groups", "pypto::index_", "pypto::_index_", "PyptoIndexPut"});
  return is_own ? other_named(kOwn) : nullptr;
}

std::unique_ptr<at::ObserverContext> enter_operator(const at::RecordFunction& call) {
  Count* const count = count_of(call.name());
  if (!count || visiting || std::exchange(in_unserved, true)) return nullptr;
  return std::make_unique<Unserved>(*count);
}

void leave_operator(const at::RecordFunction& /*call*/, at::ObserverContext* context) {
  if (!context) return;
  in_unserved = false;
  add_call(static_cast<Unserved*>(context)->count, static_cast<Unserved*>(context)->start);
}

std::string share_counts(std::string path) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  TORCH_CHECK(file >= 0, "cannot open ", path, ": ", std::strerror(errno));
  void* memory = MAP_FAILED;
  if (ftruncate(file, sizeof(Shared)) == 0) {
    memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const int error = errno;
  close(file);
  TORCH_CHECK(memory != MAP_FAILED, "cannot map ", path, ": ", std::strerror(error));
  if (!shared_counts.exchange(static_cast<Shared*>(memory))) {
    at::addGlobalCallback(
        at::RecordFunctionCallback(enter_operator, leave_operator)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  }
  return path;
}

// A line "operator,verdict,calls,nanoseconds" for each pair. `whose` is "own", "shared" or
// "others".
std::string list_counts(std::string whose) {
  const Shared* const shared = shared_counts.load();
  TORCH_CHECK(shared || whose == "own", "no counts are shared");
  std::string text;
  const auto add = [&](std::string_view name, const char* verdict, const Count& count) {
    text +=
        c10::str(name, ",", verdict, ",", count.calls.load(), ",", count.nanoseconds.load(), "\n");
  };
  if (whose == "others") {
    for (size_t k = 0; k < std::size(kOthers); ++k)
      add(kOthers[k], k < 2 ? "called directly" : "not served", shared->others[k]);
    return text;
  }
  const Counts& counts = whose == "own" ? own_counts : shared->counts;
  for (int op = 0; op < kOperators; ++op) {
    for (int verdict = 0; verdict < (op == kIndexPut ? kEmpty : kVerdicts); ++verdict) {
      add(kOperatorNames[op], kVerdictNames[verdict], counts[op][verdict]);
    }
  }
  return text;
}

}  // namespace

Visit::Visit(Operator op)
    : op_(op), within_another_(op != kIndexPut && std::exchange(visiting, true)) {
  if (shared_counts.load(std::memory_order_relaxed) && !in_unserved) start_ = begin_for_report();
}

Visit::~Visit() {
  if (start_ != 0) --enclosing;
  if (within_another_) return;
  if (op_ != kIndexPut) visiting = false;
  own_counts[op_][verdict_].calls.fetch_add(1, std::memory_order_relaxed);
  if (start_ != 0) add_call(shared_counts.load()->counts[op_][verdict_], start_);
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_share_drop_in_counts(str path) -> str", share_counts);
  m.def("_note_for_report(str what, int start) -> ()", note_for_report);
  m.def("_begin_for_report() -> int", begin_for_report);
  m.def("_report_clock() -> int", now);
  m.def("_first_counted() -> int",
        [] { return shared_counts ? shared_counts.load()->first.load() : 0; });
  m.def("_drop_in_counts(str whose) -> str", list_counts);
}

}  // namespace pypto::drop_in
