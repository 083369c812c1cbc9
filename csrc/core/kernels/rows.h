// Loops over rows whose addresses are known. Each is a RowsKernel.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

PYPTO_INLINE int64_t rows_ahead(int64_t bytes, const Row& row) {
  return bytes <= kLine ? kAheadRows : bytes >= row.ahead_bytes ? 1 : row.ahead_bytes / bytes;
}

// Values that are read from front to back go by faster, and so are requested earlier.
PYPTO_INLINE int64_t in_order_ahead(const Row& row) {
  return row.in_order ? 2 * row.ahead_bytes : 0;
}

// A row that is shorter than a line.
template <class Op>
struct Short {
  static PYPTO_INLINE void write(char* to, const char* from, int64_t bytes) {
    apply_short<Op>(to, from, bytes);
  }
};

// The same, with one value for the whole row.
template <class T>
struct Repeated {
  T line[kLine / sizeof(T)];
  PYPTO_INLINE explicit Repeated(const char* from) {
    const T value = load<T>(from);
    for (T& element : line) element = value;
  }
  PYPTO_INLINE const char* bytes() const { return reinterpret_cast<const char*>(line); }
};

template <class Op>
struct ShortFill {
  static PYPTO_INLINE void write(char* to, const char* from, int64_t bytes) {
    apply_short<Op>(to, Repeated<typename Op::Element>(from).bytes(), bytes);
  }
};

//   for each row i:
//     request row i + kAheadRows
//     write row i, in pieces whose sizes are powers of two
template <class Writer>
void narrow_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  const int64_t in_order = in_order_ahead(row);
  int64_t i = 0;
  if (row.prefetch) {
    for (; i + kAheadRows < count; ++i) {
      prefetch(to[i + kAheadRows], 0);
      if (bytes & (bytes - 1)) prefetch(to[i + kAheadRows], bytes - 1);
      prefetch(from[in_order ? i : i + kAheadRows], in_order);
      Writer::write(to[i], from[i], bytes);
    }
  }
  if constexpr (requires { requires Writer::kBytes <= 16; }) {
    // These rows are so narrow that the loop itself is much of the work.
    constexpr int kUnroll = 4;
    for (; i + kUnroll <= count; i += kUnroll) {
      prefetch(from[i], in_order);
#pragma GCC unroll 4
      for (int k = 0; k < kUnroll; ++k) Writer::write(to[i + k], from[i + k], bytes);
    }
  }
  for (; i < count; ++i) {
    prefetch(from[i], in_order);
    Writer::write(to[i], from[i], bytes);
  }
}

// Rows of a line or more. With Fill, each row takes one value. With Stream, whole lines are
// copied past the cache.
//
//   for each row:
//     with Stream, write up to the first line boundary
//     for each whole line: request the line that is ahead_bytes on, and write this one
//     write the rest
template <class Op, bool Fill, bool Stream>
void line_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  const int64_t ahead = rows_ahead(bytes, row);
  // Up to here a long row requests its own later lines; from here on, those of a later row.
  const int64_t turn = bytes > row.ahead_bytes ? (bytes - row.ahead_bytes) / kLine * kLine : 0;
  const bool fetch_input = !Stream && row.prefetch;
  for (int64_t i = 0; i < count; ++i) {
    // Streaming onto lines that were just streamed is slow, and the later row wins anyway.
    if (Stream && i + 1 < count && to.numbers[i] == to.numbers[i + 1]) continue;
    char* const out = to[i];
    const char* const in = from[i];
    const char* const next_out = to[least(i + ahead, count - 1)];
    const char* const next_in = from[least(i + ahead, count - 1)];
    const Repeated<typename Op::Element> repeated(in);
    const auto source = [&](int64_t at) { return Fill ? repeated.bytes() : in + at; };

    int64_t at = 0;
    if constexpr (Stream) {
      at = -reinterpret_cast<uintptr_t>(out) % kLine;
      if (at != 0) {
        prefetch(next_out, 0);
        apply_short<Op>(out, source(0), at);
      }
    }
    const auto lines = [&](int64_t end, const char* fetch_out, const char* fetch_in, int64_t by) {
      for (; at + kLine <= end; at += kLine) {
        if (fetch_input) prefetch(fetch_out, at + by);
        if constexpr (Stream) {
          prefetch_into_l1(fetch_in, at + by);
          stream_line(out + at, source(at));
        } else {
          if constexpr (!Fill) prefetch(fetch_in, at + by);
          Op::template apply<kLine>(out + at, source(at));
        }
      }
    };
    lines(turn, out, in, bytes - turn);
    lines(bytes, next_out, next_in, -turn);
    if (at != bytes) {
      prefetch(next_out, bytes - 1);
      if (fetch_input) prefetch(next_out, at);
      if constexpr (!Fill) prefetch(next_in, at);
      apply_short<Op>(out + at, source(at), bytes - at);
    }
  }
  if constexpr (Stream) finish_streaming();
}

// One core reads several streams faster than one, so long rows are taken a few at a time, a chunk
// of each in turn. Every element still sees its rows in order.
constexpr int64_t kRowsInTurn = 8;
constexpr int64_t kChunkBytes = 256;

// Calls line(to, from, offset, next to, next from, next offset) for each whole line of each row,
// where "next" is what to request meanwhile, and then rest(to, from, offset) for what is left.
//
//   for each group of kRowsInTurn rows:
//     for each chunk of kChunkBytes:
//       for each row of the group: line(...) for each line of the chunk
//     for each row of the group: rest(...)
template <class Line, class Rest>
PYPTO_INLINE void take_turns(Rows<char> to, Rows<const char> from, int64_t count, int64_t bytes,
                             Line line, Rest rest) {
  const int64_t whole = bytes / kLine * kLine;
  for (int64_t first = 0; first < count; first += kRowsInTurn) {
    const int64_t last = least(first + kRowsInTurn, count);
    for (int64_t begin = 0; begin < whole; begin += kChunkBytes) {
      const int64_t end = least(begin + kChunkBytes, whole);
      for (int64_t i = first; i < last; ++i) {
        char* const out = to[i];
        const char* const in = from[i];
        const int64_t next = end < whole ? i : least(i + kRowsInTurn, count - 1);
        const char* const next_out = to[next];
        const char* const next_in = from[next];
        const int64_t by = end < whole ? kChunkBytes : -begin;
        for (int64_t at = begin; at < end; at += kLine)
          line(out, in, at, next_out, next_in, at + by);
      }
    }
    for (int64_t i = first; i < last && whole != bytes; ++i) rest(to[i], from[i], whole);
  }
}

template <class Op>
void rows_in_turns(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  const auto line = [](char* out, const char* in, int64_t at, const char* next_out,
                       const char* next_in, int64_t next) {
    prefetch_into_l1(next_in, next);
    prefetch_into_l1(next_out, next);
    Op::template apply<kLine>(out + at, in + at);
  };
  take_turns(to, from, count, bytes, line, [&](char* out, const char* in, int64_t at) {
    apply_short<Op>(out + at, in + at, bytes - at);
  });
}

//   for each row:
//     for each kUnroll elements: request those of a later row, and write these one by one
template <class Op>
void strided_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  constexpr int kSize = sizeof(typename Op::Element);
  constexpr int kUnroll = kStridedGroup;
  const int64_t length = row.length;
  const int64_t out_step = row.input_step;
  const int64_t in_step = row.values_step;
  const int64_t ahead = rows_ahead(length * out_step, row);
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const char* const in = from[i];
    const char* const next_out = to[least(i + ahead, count - 1)];
    const char* const next_in = from[least(i + ahead, count - 1)];
    const auto write = [&](int64_t j) __attribute__((always_inline)) {
      Op::template apply<kSize>(out + j * out_step, in + j * in_step);
    };
    for (int64_t j = 0; j < length; j += kUnroll) {
      prefetch(next_out, j * out_step);
      prefetch(next_in, j * in_step);
      if (j + kUnroll > length) {
        for (int64_t k = j; k < length; ++k) write(k);
        break;
      }
#pragma GCC unroll 8
      for (int k = 0; k < kUnroll; ++k) write(j + k);
    }
  }
}

// A copy may write a byte twice, so a ragged end is one more whole line.
//
//   for each row, for each line:
//     request a later line of the result, and that of a later row if the table is large
//     copy this one
void read_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t last = row.length * row.input_step - kLine;
  const int64_t ahead = rows_ahead(last + kLine, row);
  const int64_t in_order = in_order_ahead(row);
  const auto loop = [&](auto fetch) {
    for (int64_t i = 0; i < count; ++i) {
      char* const out = to[i];
      const char* const in = from[i];
      const char* const next_in = from[least(i + ahead, count - 1)];
      const auto line = [&](int64_t at) {
        if constexpr (fetch) prefetch(next_in, at);
        prefetch(out, at + in_order);
        Copy<uint8_t>::apply<kLine>(out + at, in + at);
      };
      for (int64_t at = 0; at < last; at += kLine) line(at);
      line(last);
    }
  };
  row.prefetch ? loop(std::true_type{}) : loop(std::false_type{});
}

template <class F>
PYPTO_INLINE F multiply_add(F a, F b, F c) {
#if defined(__FMA__) || defined(__aarch64__)
  if constexpr (std::is_same_v<F, float>) return __builtin_fmaf(a, b, c);
  return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

//   to[i][j] += row.alpha * from[i][j]
template <class T>
void scaled_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  using F = Computed<T>;
  const F alpha = row.alpha;
  const int64_t length = row.length;
  const int64_t ahead = rows_ahead(length * sizeof(T), row);
  const auto loop = [&](auto out_step, auto in_step) {
    for (int64_t i = 0; i < count; ++i) {
      char* __restrict const out = to[i];
      const char* __restrict const in = from[i];
      prefetch(to[least(i + ahead, count - 1)], 0);
      for (int64_t j = 0; j < length; ++j) {
        const F old = load<T>(out + j * out_step), value = load<T>(in + j * in_step);
        store(out + j * out_step, T(multiply_add(alpha, value, old)));
      }
    }
  };
  if (row.input_step == sizeof(T) && row.values_step == sizeof(T)) {
    return loop(Width<sizeof(T)>{}, Width<sizeof(T)>{});
  }
  loop(row.input_step, row.values_step);
}

RowsKernel select_rows(Loop loop, Combine combine, Number number, int64_t row_bytes) {
  if (loop == Loop::General) return general_rows(combine, number);
  if (loop == Loop::Read) return read_rows;
  if (loop == Loop::Streamed) return line_rows<Copy<uint8_t>, /*Fill=*/false, /*Stream=*/true>;
  if (loop == Loop::Scaled) {
    return with_common_float(number, []<class T>(T) -> RowsKernel { return scaled_rows<T>; });
  }
  if (loop == Loop::Fixed) {
    return with_fixed_row(combine, number, row_bytes,
                          []<class R, class T, int Bytes>(R, T, Width<Bytes>) -> RowsKernel {
                            return narrow_rows<Fixed<OpFor<R, T>, Bytes>>;
                          });
  }
  return with_tuned_type(combine, number, [&]<class R, class T>(R, T) -> RowsKernel {
    using Op = OpFor<R, T>;
    switch (loop) {
      case Loop::Strided: return strided_rows<Op>;
      case Loop::Short: return narrow_rows<Short<Op>>;
      case Loop::ShortFill: return narrow_rows<ShortFill<Op>>;
      case Loop::Lines: return line_rows<Op, /*Fill=*/false, /*Stream=*/false>;
      case Loop::LinesFill: return line_rows<Op, /*Fill=*/true, /*Stream=*/false>;
      case Loop::InTurns: return rows_in_turns<Op>;
      default: return nullptr;
    }
  });
}

}  // namespace
}  // namespace pypto::core
