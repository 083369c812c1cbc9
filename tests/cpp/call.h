// A call of the core with no torch, input[:, index, :] <- values, and a plain loop that checks it.
#pragma once

#include <unordered_map>

#include "core/cpu/call.h"
#include "draw.h"
#include "reference.h"

using namespace pypto::core;

inline Runtime::Buffer aligned_buffer(int64_t bytes) {
  return {static_cast<char*>(std::aligned_alloc(kLine, bytes / kLine * kLine + kLine)), std::free};
}

struct Call {
  Number number;
  Update update;
  std::optional<Number> precise = std::nullopt;
  // input is [outer, rows, width], with `gap` elements from one column to the next.
  int64_t outer = 1;
  int64_t rows;
  int64_t width;
  int64_t gap = 1;
  // values is [outer, positions, width], or [outer, positions, 1].
  bool one_per_row = false;
  std::vector<int64_t> index = {};
  Number index_type = Number::Int64;
  // The index is passed as a mask, so it must rise.
  bool masked = false;
  // For an update that gathers: which of values' `positions` rows each position takes.
  std::vector<int64_t> values_index = {};
  // For Factor::Given: this many columns share one. It divides the width.
  int64_t factor_span = 1;
};

class Elements {
 public:
  Elements(Number number, int64_t count) : size_(size_of(number)), bytes_(count * size_) {
    constexpr int64_t kPeriod = 10007;
    for (int64_t i = 0; i < count; ++i) {
      if (i >= kPeriod) {
        set(i, get(i - kPeriod));
      } else if (is_floating(number)) {
        set(i, reference::rounded(number, below(1999) / 999.0 - 1));
      } else {
        set(i, number == Number::Bool ? below(8) == 0 : generator());
      }
    }
  }

  uint64_t get(int64_t i) const {
    return with_word(size_, [&]<class W>(W) -> uint64_t { return load<W>(&bytes_[i * size_]); });
  }
  void set(int64_t i, uint64_t bits) {
    with_word(size_, [&]<class W>(W) { store(&bytes_[i * size_], W(bits)); });
  }
  int64_t size() const { return std::ssize(bytes_) / size_; }
  char* data() { return bytes_.data(); }
  bool operator==(const Elements&) const = default;

 private:
  int64_t size_;
  std::vector<char> bytes_;
};

// Returns false, having changed nothing, if an index is bad.
inline bool loop_over_positions(const Call& call, Elements& input, Elements& values,
                                const Elements& factors) {
  const Update& update = call.update;
  const auto wrapped = [&](int64_t row) {
    return row < 0 && update.outside == Outside::Wrap ? row + call.rows : row;
  };
  const auto inside = [&](int64_t row) { return wrapped(row) >= 0 && wrapped(row) < call.rows; };
  if (!update.skips() && !std::all_of(call.index.begin(), call.index.end(), inside)) return false;
  const int64_t positions = std::ssize(call.index);
  const auto has_row = [&](int64_t row) { return row >= 0 && row < positions; };
  if (!update.skips() && !std::ranges::all_of(call.values_index, has_row)) return false;
  const Number working = call.precise.value_or(call.number);
  const auto converted = [&](Number to, Number from, uint64_t bits, double factor = 1) {
    if (to == from && factor == 1) return bits;
    return reference::rounded(to, factor * reference::value_of(from, bits));
  };
  struct Total {
    uint64_t bits;
    int64_t terms;
  };
  std::unordered_map<int64_t, Total> totals;
  for (int64_t row = 0; row < call.outer * std::ssize(call.index); ++row) {
    const int64_t entry = call.index[row % call.index.size()];
    const int64_t taken = update.gather ? call.values_index[row % positions] : row % positions;
    if (!inside(entry) || !has_row(taken)) continue;
    const int64_t source = row / positions * positions + taken;
    const int64_t start = (row / call.index.size() * call.rows + wrapped(entry)) * call.width;
    for (int64_t column = 0; column < call.width; ++column) {
      const int64_t at = (start + column) * call.gap;
      const int64_t from = update.source == Source::Fill ? 0
                           : call.one_per_row            ? source
                                                         : source * call.width + column;
      if (update.reads) {
        values.set(from, input.get(at));
        continue;
      }
      uint64_t value = values.get(from);
      if (update.factor != Factor::None) {
        const uint64_t factor = factors.get((row * call.width + column) / call.factor_span);
        value = reference::combined(Combine::Product, call.number, value, factor);
      }
      value = converted(working, call.number, value, update.alpha);
      const Total old{converted(working, call.number, input.get(at)), update.include_self};
      Total& total = totals.try_emplace(at, old).first->second;
      total.bits = total.terms++ == 0
                       ? value
                       : reference::combined(update.combine, working, total.bits, value);
    }
  }
  for (const auto& [at, total] : totals) {
    const uint64_t bits =
        update.averages() ? reference::divided(working, total.bits, total.terms) : total.bits;
    input.set(at, converted(call.number, working, bits));
  }
  return true;
}

// Lowers the call as the torch layer would, and hands it to `use`.
template <class Use>
auto with_cpu_call(const Call& call, Elements& input, Elements& values, const Machine& machine,
                   const char* factors, Use use) {
  const int64_t positions = std::ssize(call.index);
  const bool fills = call.update.source == Source::Fill;
  const int64_t columns = call.one_per_row ? 1 : call.width;
  const int64_t run = call.factor_span, runs = call.width / run;
  const int64_t shape[] = {call.outer, positions, runs, run};
  const int64_t factor_strides[] = {positions * runs, runs, 1, 0};
  const int64_t step = !fills && !call.one_per_row;
  const int64_t strides[] = {fills ? 0 : positions * columns, fills ? 0 : columns, step * run,
                             step};
  const int64_t row_stride = call.width * call.gap;
  const IndexedAxis indexed{.size = call.rows, .input_stride = row_stride, .type = call.index_type};
  const bool scaled = call.update.factor != Factor::None;
  const Axis place[] = {
      {call.outer, call.rows * row_stride, strides[0], scaled * factor_strides[0]},
      {runs, run * call.gap, strides[2], scaled},
      {run, call.gap, strides[3]}};
  const Problem problem{.shape = shape,
                        .position_dim = 1,
                        .indexed = {&indexed, 1},
                        .place = place,
                        .update = call.update,
                        .number = call.number,
                        .value_bytes = size_of(call.number),
                        .precise = call.precise,
                        .values_step = strides[1],
                        .gathered_rows = positions,
                        .mask_bytes = call.masked ? indexed.index_bytes() : 0,
                        .dense = call.gap == 1,
                        .laid_out_alike = call.masked && call.outer * row_stride == 1};

  Elements entries(call.index_type, positions);
  std::vector<uint8_t> mask(call.masked ? call.rows : 0);
  for (int64_t i = 0; i < positions; ++i) {
    entries.set(i, call.index[i]);
    if (call.masked) mask.at(call.index[i]) = 1;
  }
  const int64_t length = call.masked ? call.rows : positions, one = 1;
  const IndexData index{.data = call.masked ? static_cast<void*>(mask.data()) : entries.data(),
                        .shape = {{&length, 1}, {&one, 1}},
                        .is_mask = call.masked,
                        .count = positions,
                        .input_strides = {&row_stride, 1}};
  const Operands operands{.input = input.data(),
                          .values = values.data(),
                          .values_shape = {shape, strides},
                          .indices = {&index, 1},
                          .gather_data = call.values_index.data(),
                          .gather_shape = {{&positions, 1}, {&one, 1}},
                          .factors = factors,
                          .factors_shape = {shape, factor_strides}};
  CpuCall lowered(problem, operands, machine);
  return use(lowered);
}

inline bool run_in_core(const Call& call, Elements& input, Elements& values, const Machine& machine,
                        const char* factors = nullptr) {
  return with_cpu_call(call, input, values, machine, factors,
                       [](CpuCall& lowered) { return lowered.run(); });
}

inline void check(const Call& call, const Machine& machine) {
  Elements input(call.number, call.outer * call.rows * call.width * call.gap);
  Elements values(call.number, call.outer * std::ssize(call.index) * call.width);
  Elements expected = input, read = values;
  const int64_t outer = call.update.factor == Factor::None ? 0 : call.outer;
  Elements factors(call.number, outer * std::ssize(call.index) * call.width);
  const bool inside = loop_over_positions(call, expected, read, factors);
  EXPECT(run_in_core(call, input, values, machine, factors.data()) == inside);
  EXPECT(input == expected);
  EXPECT(values == read || (call.update.reads && !inside));
}

// With odds of about 1/rank, over scattered places.
inline int64_t zipf(int64_t rows) {
  const double draw = std::generate_canonical<double, 53>(generator);
  return int64_t(0.56 * std::pow(rows / 0.56, draw) + 0.44) * 7919 % rows;
}
