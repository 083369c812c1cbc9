// Generated calls of the core, on real threads and with thresholds so small that they reach every
// strategy and loop. It needs no torch, so it is also run under ThreadSanitizer and for other
// processors. Arguments: the number of calls, and "race" for one call that must be found to race.
#include <future>
#include <numeric>
#include <set>
#include <sstream>

#include "call.h"
#include "core/cpu/dots.h"

namespace {

struct Threads final : Runtime {
  void parallel(int64_t count, const std::function<void(int64_t)>& task) override {
    std::vector<std::future<void>> others;
    for (int64_t i = 1; i < count; ++i) others.push_back(std::async(std::launch::async, task, i));
    task(0);
    for (auto& other : others) other.get();
  }
  Buffer allocate(int64_t bytes) override { return aligned_buffer(bytes); }
} threads;

void draw_index(Call& call) {
  std::vector<int64_t>& index = call.index;
  if (below(8) == 0) {
    call.masked = call.update.unique = true;
    call.index_type = one_of({Number::Int32, Number::Int64});
    for (int64_t row = 0; row < call.rows; ++row) {
      if (row == 0 || below(4) > 0) index.push_back(row);
    }
    if (call.update.overwrites() && !call.update.reads && below(2)) {
      call.update.source = Source::Fill;
      // Only single elements are filled straight from the mask.
      if (below(2)) call.outer = call.width = call.gap = 1;
    }
    return;
  }
  call.index_type = one_of({Number::Int64, Number::Int64, Number::Int32, Number::Int16});
  call.update.unique = below(6) == 0;
  index.resize(call.update.unique ? call.rows : one_of<int64_t>({1, 9, 70, 150}));
  std::iota(index.begin(), index.end(), 0);
  std::shuffle(index.begin(), index.end(), generator);
  if (!call.update.unique) {
    const int64_t draw = below(5);
    for (int64_t& entry : index)
      entry = draw == 0 ? call.rows / 2 : draw == 1 ? zipf(call.rows) : below(call.rows);
  }
  if (below(3) == 0) std::sort(index.begin(), index.end());
  if (below(8) == 0) {
    const int64_t start = below(call.rows);
    for (int64_t i = 0; i < std::ssize(index); ++i) index[i] = (start + i) % call.rows;
  } else if (below(8) == 0 && !call.update.unique) {
    for (int64_t& entry : index) entry = below(100) ? entry / 8 : entry;
  }
  if (below(4) == 0) std::reverse(index.begin(), index.end());
  for (int64_t spoilt = one_of<int64_t>({0, 0, 0, 1, call.update.skips() ? 20 : 0}); spoilt > 0;
       --spoilt) {
    int64_t& entry = index[below(index.size())];
    entry = one_of({entry - call.rows, 99 * call.rows, -call.rows - 1});
  }
}

void derive(Call& call) {
  Update& update = call.update;
  if (update.reads || update.source == Source::Fill || update.alpha != 1) return;
  const int64_t positions = std::ssize(call.index);
  if (below(3) > 0) {
    update.gather = update.skips() ? Outside::Skip : Outside::Refuse;
    for (int64_t i = 0; i < positions; ++i) call.values_index.push_back(below(positions));
    if (below(5) == 0) call.values_index[below(positions)] = one_of<int64_t>({-1, positions});
  }
  if (!update.gather || below(3) > 0) {
    update.factor = Factor::Given;
    call.factor_span = std::gcd(call.width, one_of<int64_t>({1, 4, 11, 32, call.width}));
  }
}

// Whole numbers make every order of adding exact.
void check_dots(const Machine& machine) {
  const int64_t positions = 1 + below(100), runs = 1 + below(3), length = 1 + below(50), rows = 9;
  std::vector<float> table(rows * runs * length), result(positions * runs, -1);
  for (float& entry : table) entry = below(9) - 4;
  std::vector<int64_t> index(2 * positions);
  for (int64_t& entry : index) entry = below(rows + 1) - 1;
  const auto side = [&](int64_t first) {
    return Dots::Table{.data = reinterpret_cast<const char*>(table.data()),
                       .index = {.data = reinterpret_cast<const char*>(&index[first]),
                                 .step = 16,
                                 .type = Number::Int64,
                                 .size = rows,
                                 .stride = runs * length * 4,
                                 .outside = Outside::Skip}};
  };
  EXPECT(run_dots({Number::Float, side(0), side(1), reinterpret_cast<char*>(result.data()),
                   positions, runs, length},
                  machine));
  for (int64_t i = 0; i < positions * runs; ++i) {
    const int64_t one = index[i / runs * 2], other = index[i / runs * 2 + 1];
    const auto run = [&](int64_t row) { return &table[(row * runs + i % runs) * length]; };
    const bool skipped = one < 0 || other < 0;
    EXPECT(result[i] ==
           (skipped ? 0 : std::inner_product(run(one), run(one) + length, run(other), 0.0)));
  }
}

void check_last_writers(const Machine& machine) {
  Call call{.number = Number::Float,
            .update = {.outside = Outside::Skip, .reads = true},
            .rows = one_of({7, 200, 100000}),
            .width = 1};
  for (int64_t i = 1 + below(300); i > 0; --i) call.index.push_back(zipf(call.rows + 1) - 1);
  std::vector<int64_t> expected = call.index, entries(expected.size());
  for (auto at = expected.begin(); at != expected.end(); ++at) {
    if (std::find(at + 1, expected.end(), *at) != expected.end()) *at = kNowhere;
  }
  Elements unread(call.number, 1);
  const auto left_out = with_cpu_call(call, unread, unread, machine, nullptr, [&](auto& c) {
    return c.list({.entries = entries.data(), .type = Number::Int64, .last_only = true});
  });
  EXPECT(entries == expected && left_out == std::ranges::count(expected, kNowhere));
}

Call draw_call() {
  const auto any_number = Number(below(int(Number::ComplexHalf)));
  const auto any_combine = Combine(below(std::size(kCombineNames)));
  Call call{.number = one_of({any_number, any_number, Number::Half, Number::Float}),
            .update = {.combine = one_of({any_combine, any_combine, Combine(below(2))}),
                       .outside = Outside(below(3))},
            .outer = one_of({1, 1, 1, 3}),
            .rows = one_of({1, 7, 40, 200}),
            .width = one_of({1, 1, 1, 1, 2, 3, 4, 7, 16, 33, 64, 131}),
            .gap = one_of({1, 1, 1, 1, 1, 2}),
            .one_per_row = below(5) == 0};
  Update& update = call.update;
  if (update.averages() && call.number == Number::Bool) update.combine = Combine::Max;
  update.include_self = update.overwrites() || below(3) > 0;
  update.reads = update.overwrites() && !call.one_per_row && below(3) == 0;
  const bool rounds = !update.overwrites() && order_matters(update.combine, call.number);
  if (update.only_puts() && rounds && size_of(call.number) > 1 && below(8) == 0) {
    // A power of two gives the same whether or not the processor fuses.
    update.alpha = -2;
  } else if (rounds && call.number != Number::Double && below(3) == 0) {
    call.precise = call.number == Number::Float || below(4) == 0 ? Number::Double : Number::Float;
  }
  draw_index(call);
  if (below(4) == 0) derive(call);
  return call;
}

// The calls here have one vector for an index, and plain layouts. tests/generators/calls.py reaches
// these.
const std::set<std::string> kNeedOtherShapes = {"elementwise", "few_rows",    "listed",
                                                "short_lines", "overlapping", "crossed",
                                                "mask_lines",  "prepared"};

void generated_calls(int64_t count, const Kernels& kernels) {
  Census census;
  for (int64_t i = 0; i < count; ++i) {
    const Machine machine{shrunken(cpu_target(one_of({1, 2, 3, 5}))), kernels, threads, &census};
    check(draw_call(), machine);
    if (i % 50 == 0) check_dots(machine);
    if (i % 50 == 1) check_last_writers(machine);
  }
  std::istringstream lines(census.take());
  std::string kind, name;
  for (int64_t runs; lines >> kind >> name >> runs;) {
    const bool is_rare = name != "tables" && kind == (name == "serial" ? "threads" : "alone");
    if (runs > 0 || is_rare || kNeedOtherShapes.contains(name)) continue;
    std::fprintf(stderr, "never reached: %s %s\n", kind.c_str(), name.c_str());
    std::exit(1);
  }
}

// With the usual thresholds, and large enough to prefetch and stream.
void large_calls(const Kernels& kernels) {
  for (const int64_t width : {1, 64, 257, 1031}) {
    for (const Combine combine : {Combine::Overwrite, Combine::Sum}) {
      Call call{.number = Number::Float,
                .update = {.combine = combine},
                .rows = (1 << 22) / width + 1,
                .width = width};
      for (int64_t i = 0; i < (width == 1 ? 9000 : 600); ++i)
        call.index.push_back(below(call.rows));
      check(call, {cpu_target(2), kernels, threads});
    }
  }
}

// The promise that no place repeats is false, so two threads write one.
void race() {
  Call call{.number = Number::Float,
            .update = {.combine = Combine::Sum, .unique = true},
            .rows = 1,
            .width = 1};
  call.index.resize(100000);
  Elements input(call.number, 1), values(call.number, call.index.size());
  run_in_core(call, input, values, {cpu_target(2), baseline::kKernels, threads});
}

}  // namespace

int main(int count, char** arguments) {
  EXPECT(count >= 2);
  if (count > 2) race();
  const Kernels& kernels = baseline::kKernels;
  generated_calls(std::atoll(arguments[1]), kernels);
  large_calls(kernels);
  std::printf("ok on %s\n", kernels.name);
}
