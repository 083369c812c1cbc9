// Loops over rows whose addresses are known.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

// How far ahead narrow rows are requested. It is a constant so that it takes no register.
constexpr int64_t kAheadRows = 32;

PYPTO_INLINE int64_t rows_ahead(int64_t bytes, const Row& row) {
  return bytes <= kLine ? kAheadRows : bytes >= row.ahead_bytes ? 1 : row.ahead_bytes / bytes;
}

PYPTO_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// A row whose width is fixed at compile time.
template <class Op, int Bytes>
struct Fixed {
  static constexpr int kBytes = Bytes;
  static PYPTO_INLINE void write(char* to, const char* from, int64_t /*bytes*/ = Bytes) {
    apply_short<Op>(to, from, Bytes);
  }
};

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

template <class Writer>
void narrow_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  int64_t i = 0;
  if (row.prefetch) {
    for (; i + kAheadRows < count; ++i) {
      prefetch(to[i + kAheadRows], 0);
      if (bytes & (bytes - 1)) prefetch(to[i + kAheadRows], bytes - 1);
      prefetch(from[i + kAheadRows], 0);
      Writer::write(to[i], from[i], bytes);
    }
  }
  for (; i < count; ++i) Writer::write(to[i], from[i], bytes);
}

// Rows of a line or more. With Fill, each row takes one value. With Stream, whole lines bypass the
// cache.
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
        if constexpr (!Fill) prefetch(fetch_in, at + by);
        if constexpr (Stream) {
          stream_line(out + at, source(at));
        } else {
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
constexpr int64_t kInterleavedRows = 8;
constexpr int64_t kChunkBytes = 256;

// Calls line(to, from, offset, next to, next from, next offset) for each whole line of each row,
// where "next" is what to request meanwhile, and then rest(to, from, offset) for what is left.
template <class Line, class Rest>
PYPTO_INLINE void interleave(Rows<char> to, Rows<const char> from, int64_t count, int64_t bytes,
                             Line line, Rest rest) {
  const int64_t whole = bytes / kLine * kLine;
  for (int64_t first = 0; first < count; first += kInterleavedRows) {
    const int64_t last = least(first + kInterleavedRows, count);
    for (int64_t begin = 0; begin < whole; begin += kChunkBytes) {
      const int64_t end = least(begin + kChunkBytes, whole);
      for (int64_t i = first; i < last; ++i) {
        char* const out = to[i];
        const char* const in = from[i];
        const int64_t next = end < whole ? i : least(i + kInterleavedRows, count - 1);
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
void long_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  const auto line = [](char* out, const char* in, int64_t at, const char* next_out,
                       const char* next_in, int64_t next) {
    prefetch(next_in, next);
    prefetch(next_out, next);
    Op::template apply<kLine>(out + at, in + at);
  };
  interleave(to, from, count, bytes, line, [&](char* out, const char* in, int64_t at) {
    apply_short<Op>(out + at, in + at, bytes - at);
  });
}

template <class Op>
void strided_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  constexpr int kSize = sizeof(typename Op::Element);
  constexpr int kUnroll = 8;
  const int64_t length = row.length;
  const int64_t out_step = row.input_step;
  const int64_t in_step = row.values_step;
  const int64_t ahead = rows_ahead(length * out_step, row);
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const char* const in = from[i];
    const char* const next_out = to[least(i + ahead, count - 1)];
    const char* const next_in = from[least(i + ahead, count - 1)];
    for (int64_t j = 0; j < length; j += kUnroll) {
      prefetch(next_out, j * out_step);
      prefetch(next_in, j * in_step);
      const int64_t size = least(kUnroll, length - j);
#pragma GCC unroll 8
      for (int64_t k = 0; k < size; ++k) {
        Op::template apply<kSize>(out + (j + k) * out_step, in + (j + k) * in_step);
      }
    }
  }
}

// Calls visit(Fixed<...>{}) for the widths that are common enough to get a loop of their own, and
// returns null for the others.
template <class Op, class Visit>
auto with_fixed_row(const Row& row, Visit visit) -> decltype(visit(Fixed<Copy<uint8_t>, 1>{})) {
  using T = typename Op::Element;
  constexpr int kSize = sizeof(T);
  if (row.length > 1 && (row.input_step != kSize || row.values_step != kSize)) return nullptr;
  const int64_t bytes = row.length * kSize;
  if constexpr (std::is_same_v<Op, Copy<T>>) {
    using Bytes = Copy<uint8_t>;
    if (bytes == 1) return visit(Fixed<Bytes, 1>{});
    if (bytes == 2) return visit(Fixed<Bytes, 2>{});
    if (bytes == 4) return visit(Fixed<Bytes, 4>{});
    if (bytes == 8) return visit(Fixed<Bytes, 8>{});
    if (bytes == 12) return visit(Fixed<Bytes, 12>{});
    if (bytes == 16) return visit(Fixed<Bytes, 16>{});
  } else {
    if (bytes == kSize) return visit(Fixed<Op, kSize>{});
    if constexpr (std::is_floating_point_v<T>) {
      if (bytes == 2 * kSize) return visit(Fixed<Op, 2 * kSize>{});
    }
    if constexpr (std::is_same_v<T, float>) {
      if (bytes == 12) return visit(Fixed<Op, 12>{});
      if (bytes == 16) return visit(Fixed<Op, 16>{});
    }
  }
  return nullptr;
}

// Calls visit(Copy<...>{}) or visit(Fold<...>{}), and returns null for what general_rows handles.
template <class Visit>
auto with_op(Number number, Combine combine, const Row& row, Visit visit) {
  return with_type(number, [&]<class T>(T) -> decltype(visit(Copy<uint8_t>{})) {
    if (row.negate_input || row.negate_values) return nullptr;
    if (combine == Combine::Overwrite)
      return with_word(sizeof(T), [&]<class W>(W) { return visit(Copy<W>{}); });
    if constexpr (kIsFloat8<T>) {
      return nullptr;
    } else {
      return visit(Fold<Sum, Sum::Serving<T>>{});
    }
  });
}

RowsKernel select_rows(Number number, Combine combine, const Row& row) {
  return with_op(number, combine, row, [&]<class Op>(Op) -> RowsKernel {
    using T = typename Op::Element;
    const auto fixed = []<class Writer>(Writer) -> RowsKernel { return narrow_rows<Writer>; };
    if (const RowsKernel kernel = with_fixed_row<Op>(row, fixed)) return kernel;
    const bool fill = row.values_step == 0;
    if (row.input_step != sizeof(T) || (!fill && row.values_step != sizeof(T))) {
      return strided_rows<Op>;
    }
    if (row.length * row.input_step < kLine) {
      return fill ? narrow_rows<ShortFill<Op>> : narrow_rows<Short<Op>>;
    }
    if constexpr (std::is_same_v<Op, Copy<T>>) {
      if (row.stream) return fill ? line_rows<Op, true, true> : line_rows<Op, false, true>;
    }
    if (!fill && row.length * row.input_step >= row.min_interleaved_bytes) return long_rows<Op>;
    return fill ? line_rows<Op, true, false> : line_rows<Op, false, false>;
  });
}

}  // namespace
}  // namespace pypto::core
