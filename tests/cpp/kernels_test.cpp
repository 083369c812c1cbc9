// The CPU strategies and row kernels without PyTorch's libraries, so that they can be
// cross-compiled; and the work that each thread does in plans for many cores, counted.
#include <cmath>
#include <random>

#include "core/cpu/job.h"
#include "core/reductions.h"
#include "expect.h"

using namespace pypto::core;

namespace {

std::mt19937_64 generator(0);
const Kernels& kReal = baseline::kKernels;

// What each task did: indices read or sorted, and bytes of values written.
struct Work {
  int64_t indices = 0;
  int64_t bytes = 0;
};
std::vector<Work> work;
int64_t running = 0;

// Tasks run one after another and backwards, so a result that depends on their order is wrong.
struct PlainRuntime final : Runtime {
  void parallel(int64_t count, const std::function<void(int64_t)>& task) override {
    for (running = count - 1; running >= 0; --running) task(running);
    running = 0;
  }
  Buffer allocate(int64_t bytes) override {
    return {static_cast<char*>(std::aligned_alloc(64, bytes / 64 * 64 + 64)), std::free};
  }
} runtime;

Kernels counting_kernels() {
  static RowsKernel rows;
  static ScatterKernel scatter;
  static int64_t row_bytes;
  Kernels kernels = kReal;
  kernels.locate = [](const IndexRun& run, int64_t count, bool first, int64_t* places) {
    work[running].indices += count;
    return kReal.locate(run, count, first, places);
  };
  kernels.deal = [](const Deal& deal) {
    work[running].indices += deal.count;
    kReal.deal(deal);
  };
  kernels.rows = [](Loop loop, Combine combine, Number number, int64_t bytes) -> RowsKernel {
    rows = kReal.rows(loop, combine, number, bytes);
    return [](Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
      work[running].indices += count;
      work[running].bytes += count * row.length * row.input_step;
      rows(to, from, count, row);
    };
  };
  kernels.scatter = [](const ScatterForm& form) -> ScatterKernel {
    scatter = kReal.scatter(form);
    row_bytes = form.row_bytes;
    return [](const Scatter& job) {
      work[running].indices += job.count;
      work[running].bytes += job.count * row_bytes;
      return scatter(job);
    };
  };
  return kernels;
}

struct Call {
  Number number;
  int64_t rows, width, positions, threads;
  bool accumulate, zipf;
  bool precise = false;
};

// Runs the call, compares it with a plain loop, and returns the share of its hottest place.
template <class T>
double run_as(const Call& call, const Kernels& kernels) {
  std::vector<T> input(call.rows * call.width), values(call.positions * call.width);
  for (auto* each : {&input, &values}) {
    for (size_t i = 0; i < each->size(); ++i) {
      if (i >= 10007) {
        (*each)[i] = (*each)[i - 10007];
      } else if constexpr (std::is_same_v<T, Flag>) {
        (*each)[i] = Flag(generator() % 8 == 0);
      } else {
        (*each)[i] =
            std::is_integral_v<T> ? T(generator()) : T(float(generator() % 2001) / 999 - 1);
      }
    }
  }
  std::vector<int64_t> index(call.positions), hits(call.rows);
  for (int64_t& entry : index) {
    const double draw = std::generate_canonical<double, 53>(generator);
    // With odds of about 1/rank, over scattered places.
    entry = call.zipf ? int64_t(0.56 * std::pow(call.rows / 0.56, draw) + 0.44) * 7919 % call.rows
                      : int64_t(draw * call.rows);
    ++hits[entry];
  }

  std::vector<T> expected = input;
  const auto loop = [&](auto& table, auto add) {
    for (int64_t i = 0; i < call.positions * call.width; ++i) {
      auto& place = table[index[i / call.width] * call.width + i % call.width];
      place = add(place, values[i]);
    }
  };
  if (!call.precise)
    loop(expected, [&](T old, T value) {
      return call.accumulate ? T(Sum::step(Sum::Serving<T>(old), Sum::Serving<T>(value))) : value;
    });
  if constexpr (std::is_class_v<T>) {
    if (call.precise) {
      std::vector<float> sums(input.begin(), input.end());
      loop(sums, [](float old, T value) { return old + float(value); });
      for (size_t i = 0; i < sums.size(); ++i) expected[i] = T(sums[i]);
    }
  }

  const int64_t shape[] = {call.positions, call.width};
  const IndexedAxis indexed[] = {{call.rows, call.width, Number::Int64}};
  const Axis place[] = {{call.width, 1, 1}};
  const Problem problem{.shape = shape,
                        .indexed = indexed,
                        .place = place,
                        .update = {.combine = call.accumulate ? Combine::Sum : Combine::Overwrite},
                        .number = call.number,
                        .value_bytes = sizeof(T),
                        .precise = call.precise ? std::optional(Number::Float) : std::nullopt,
                        .values_step = call.width};
  const auto schedule = schedule_cpu(problem, cpu_target(call.threads));
  const int64_t index_step = 8;
  const int64_t values_step = call.width * sizeof(T);
  const IndexOperand operand{{reinterpret_cast<const char*>(index.data()), index_step,
                              Number::Int64, call.rows, 1, Outside::Wrap},
                             &index_step};
  work.assign(call.threads, {});
  EXPECT(execute({problem,
                  schedule,
                  Thresholds{},
                  kernels,
                  runtime,
                  reinterpret_cast<char*>(input.data()),
                  reinterpret_cast<const char*>(values.data()),
                  {&operand, 1},
                  {shape, 1},
                  &values_step,
                  values_step,
                  nullptr,
                  {},
                  false,
                  false}));
  EXPECT(std::memcmp(input.data(), expected.data(), input.size() * sizeof(T)) == 0);
  return double(*std::max_element(hits.begin(), hits.end())) / call.positions;
}

double run(const Call& call, const Kernels& kernels) {
  return with_type(call.number, [&]<class T>(T) { return run_as<T>(call, kernels); });
}

void every_type_and_width() {
  for (int number = 0; number <= int(Number::E5M2Fnuz); ++number) {
    for (const int64_t width : {1, 2, 3, 4, 7, 16, 33, 100, 1031}) {
      for (const int64_t threads : {1, 4}) {
        for (const bool accumulate : {false, true}) {
          Call call{Number(number), 97, width, 40000 / width + 9, threads, accumulate, true};
          run(call, kReal);
          call.precise =
              accumulate && (call.number == Number::Half || call.number == Number::BFloat16);
          if (call.precise) run(call, kReal);
        }
      }
    }
  }
  // Large enough to prefetch and stream.
  for (const int64_t width : {1, 64, 257, 512}) {
    run({Number::Float, (1 << 22) / width + 1, width, 9000, 2, false, false}, kReal);
  }
}

void work_is_linear_and_even() {
  const std::pair<const char*, Call> kinds[] = {
      {"embedding_grad", {Number::Float, 50257, 768, 8192, 0, true, false}},
      {"graph_sum", {Number::Float, 169343, 64, 200000, 0, true, false}},
      {"histogram", {Number::Float, 65536, 1, 1000000, 0, true, false}},
      {"confusion", {Number::Int64, 22500, 1, 2000000, 0, true, false}},
  };
  std::puts("| rows like | draw | threads | visits per index | busiest thread / mean |");
  for (auto [name, call] : kinds) {
    for (const bool zipf : {false, true}) {
      for (const int64_t threads : {8, 32, 128}) {
        call.zipf = zipf;
        call.threads = threads;
        const double hottest = run(call, counting_kernels());
        Work total, most;
        for (const Work& each : work) {
          total = {total.indices + each.indices, total.bytes + each.bytes};
          most = {std::max(most.indices, each.indices), std::max(most.bytes, each.bytes)};
        }
        const double visits = double(total.indices) / call.positions;
        const double busiest = double(most.bytes) * threads / total.bytes;
        std::printf("| %s | %s | %d | %.1f | %.2f |\n", name, zipf ? "Zipf" : "uniform",
                    int(threads), visits, busiest);
        // One line of one place is summed in order, and so by one thread.
        const double lines = std::ceil(call.width * size_of(call.number) / 64.0);
        EXPECT(visits <= 5);
        EXPECT(busiest <= 1.25 + hottest / lines * threads);
      }
    }
  }
}

}  // namespace

int main() {
  every_type_and_width();
  work_is_linear_and_even();
  std::printf("ok on %s\n", kReal.name);
}
