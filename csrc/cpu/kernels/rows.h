// Loops over rows whose addresses are known.
#pragma once

#include "cpu/kernels/ops.h"

namespace pypto::cpu {
namespace {

// How far ahead of the writes memory is requested: about one memory latency of work.
constexpr int64_t kAheadBytes = 2048;
constexpr int64_t kAheadRows = 32;

PYPTO_INLINE int64_t rows_ahead(int64_t bytes) {
  return bytes <= kLine ? kAheadRows : bytes >= kAheadBytes ? 1 : kAheadBytes / bytes;
}

PYPTO_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// A row whose width is fixed at compile time.
template <class Op, int Bytes>
struct Fixed {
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
void wide_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t bytes = row.length * row.input_step;
  const int64_t ahead = rows_ahead(bytes);
  // Up to here a long row requests its own later lines; from here on, those of a later row.
  const int64_t turn = bytes > kAheadBytes ? (bytes - kAheadBytes) / kLine * kLine : 0;
  const bool fetch_input = !Stream && row.prefetch;
  for (int64_t i = 0; i < count; ++i) {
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

template <class Op>
void strided_rows(Rows<char> to, Rows<const char> from, int64_t count, const Row& row) {
  const int64_t length = row.length;
  const int64_t out_step = row.input_step;
  const int64_t in_step = row.values_step;
  const int64_t ahead = rows_ahead(length * out_step);
  for (int64_t i = 0; i < count; ++i) {
    char* const out = to[i];
    const char* const in = from[i];
    if (row.prefetch && out_step <= kLine) {
      const char* const next = to[least(i + ahead, count - 1)];
      for (int64_t at = 0; at < least(length * out_step, kAheadBytes); at += kLine) {
        prefetch(next, at);
      }
    }
#pragma GCC unroll 4
    for (int64_t j = 0; j < length; ++j) {
      Op::template apply<sizeof(typename Op::Element)>(out + j * out_step, in + j * in_step);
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

// Calls visit(Copy<...>{}) or visit(Add<...>{}), and returns null for what general_rows handles.
template <class Visit>
auto with_op(Number number, bool accumulate, const Row& row, Visit visit) {
  return with_type(number, [&]<class T>(T) -> decltype(visit(Copy<uint8_t>{})) {
    if (row.negate_input || row.negate_values) return nullptr;
    if (!accumulate) return with_word(sizeof(T), [&]<class W>(W) { return visit(Copy<W>{}); });
    if constexpr (kIsFloat8<T>) {
      return nullptr;
    } else {
      return visit(Add<T>{});
    }
  });
}

RowsKernel select_rows(Number number, bool accumulate, const Row& row) {
  return with_op(number, accumulate, row, [&]<class Op>(Op) -> RowsKernel {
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
      if (row.stream) return fill ? wide_rows<Op, true, true> : wide_rows<Op, false, true>;
    }
    return fill ? wide_rows<Op, true, false> : wide_rows<Op, false, false>;
  });
}

}  // namespace
}  // namespace pypto::cpu
