// The work that each thread does in plans for many cores, counted.
#include "call.h"

namespace {

const Kernels& kReal = baseline::kKernels;

// What each task did: indices read or sorted, and bytes of values written.
struct Work {
  int64_t indices = 0;
  int64_t bytes = 0;
};
std::vector<Work> work;
int64_t running = 0;

// Tasks run one after another and backwards, so a result that depends on their order is wrong.
struct Backwards final : Runtime {
  void parallel(int64_t count, const std::function<void(int64_t)>& task) override {
    for (running = count - 1; running >= 0; --running) task(running);
    running = 0;
  }
  Buffer allocate(int64_t bytes) override { return aligned_buffer(bytes); }
} backwards;

Kernels counting_kernels() {
  static RowsKernel rows;
  static ScatterKernel scatter;
  static int64_t row_bytes;
  Kernels kernels = kReal;
  kernels.locate = [](const Entries& run, int64_t count, bool first, int64_t* places) {
    work[running].indices += count;
    return kReal.locate(run, count, first, places);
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

void work_is_linear_and_even(const char* name, Number number, int64_t rows, int64_t width,
                             int64_t positions) {
  const Kernels kernels = counting_kernels();
  for (const bool skewed : {false, true}) {
    Call call{.number = number, .update = {.combine = Combine::Sum}, .rows = rows, .width = width};
    std::vector<int64_t> hits(rows);
    for (int64_t i = 0; i < positions; ++i)
      ++hits[call.index.emplace_back(skewed ? zipf(rows) : below(rows))];
    const double hottest = double(*std::max_element(hits.begin(), hits.end())) / positions;
    for (const int64_t threads : {8, 32, 128}) {
      work.assign(threads, {});
      check(call, {cpu_target(threads), kernels, backwards});
      Work total, most;
      for (const Work& each : work) {
        total = {total.indices + each.indices, total.bytes + each.bytes};
        most = {std::max(most.indices, each.indices), std::max(most.bytes, each.bytes)};
      }
      const double visits = double(total.indices) / positions;
      const double busiest = double(most.bytes) * threads / total.bytes;
      std::printf("| %s | %s | %d | %.1f | %.2f |\n", name, skewed ? "Zipf" : "uniform",
                  int(threads), visits, busiest);
      // One line of one place is summed in order, and so by one thread.
      const double lines = std::ceil(width * size_of(number) / 64.0);
      EXPECT(visits <= 4);
      EXPECT(busiest <= 1.25 + hottest / lines * threads);
    }
  }
}

}  // namespace

int main() {
  std::puts("| rows like | draw | threads | visits per index | busiest thread / mean |");
  work_is_linear_and_even("embedding_grad", Number::Float, 50257, 768, 8192);
  work_is_linear_and_even("graph_sum", Number::Float, 169343, 64, 200000);
  work_is_linear_and_even("histogram", Number::Float, 65536, 1, 1400000);
  work_is_linear_and_even("confusion", Number::Int64, 22500, 1, 2000000);
  std::puts("ok");
}
