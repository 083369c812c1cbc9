// Contiguous rows of common floats whose values are multiplied on the way. Each loop is a
// FactorKernel. See Note [Gathered and scaled values].
#pragma once

#include "core/kernels/rows.h"

namespace pypto::core {
namespace {

// Calls visit(Width<size>{}, offset) for pieces that make up [at, end), which is less than twice
// Piece.
template <class T, int Piece = kLine / 2, class Visit>
PYPTO_INLINE void for_each_short_piece(int64_t at, int64_t end, Visit visit) {
  if constexpr (Piece >= sizeof(T)) {
    if ((end - at) & Piece) {
      visit(Width<Piece>{}, at);
      at += Piece;
    }
    for_each_short_piece<T, Piece / 2>(at, end, visit);
  }
}

// One factor for all of a piece.
template <class T>
struct Splat {
  Computed<T> factor;
  template <int Bytes>
  PYPTO_INLINE void multiply(char* product, const char* from, int64_t /*at*/) const {
    if constexpr (Bytes == sizeof(T)) {
      store(product, T(load<T>(from) * factor));
    } else if constexpr (!std::is_class_v<T>) {
      store(product, load<typename Lanes<T, Bytes>::Vector>(from) * factor);
    } else if constexpr (Bytes < 16) {
      for (int i = 0; i < Bytes; i += sizeof(T)) multiply<sizeof(T)>(product + i, from + i, 0);
    } else {
      const auto pair = Pair<T, Bytes>::widen(from);
      Pair<T, Bytes>{pair.first * factor, pair.second * factor}.narrow(product);
    }
  }
};

// A factor for each element.
template <class T>
struct Each {
  const char* factors;
  template <int Bytes>
  PYPTO_INLINE void multiply(char* product, const char* from, int64_t at) const {
    Copy<T>::template apply<Bytes>(product, from);
    Reduce<Product, T>::template apply<Bytes>(product, factors + at);
  }
};

//   out[at .. end] <- round(in[at .. end] * factors), calling request(offset) for each line
template <class Op, class Factors, class Request>
PYPTO_INLINE void combine_products(char* out, const char* in, const Factors factors, int64_t at,
                                   int64_t end, Request request) {
  const auto piece = [&]<int Bytes>(Width<Bytes>, int64_t start) __attribute__((always_inline)) {
    constexpr int kStep = Bytes < kVector ? Bytes : kVector;
    for (int64_t i = start; i < start + Bytes; i += kStep) {
      char product[kStep];
      factors.template multiply<kStep>(product, in + i, i);
      Op::template apply<kStep>(out + i, product);
    }
  };
  for (; at + kLine <= end; at += kLine) {
    request(at);
    piece(Width<kLine>{}, at);
  }
  if (at == end) return;
  request(at);
  for_each_short_piece<typename Op::Element>(at, end, piece);
}

// Calls write(i, request) for each row, where request(offset) asks for that line of a later row of
// each operand. A row need not start a line, so its last byte is asked for too.
template <class Write, class... Operands>
PYPTO_INLINE void with_later_rows(int64_t count, const Row& row, int64_t bytes, Write write,
                                  Operands... operands) {
  const int64_t ahead = rows_ahead(bytes, row);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t later = least(i + ahead, count - 1);
    [&](auto... rows) __attribute__((always_inline)) {
      // Left as a call, it would be dropped: GCC finds that it has no effect.
      const auto request = [=](int64_t at)
                               __attribute__((always_inline)) { (prefetch(rows, at), ...); };
      if (bytes % kLine != 0) request(bytes - 1);
      write(i, request);
    }(operands[later]...);
  }
}

template <class Op>
void weighted_elements(Rows<char> to, Rows<const char> from, Rows<const char> by, int64_t count,
                       const Row& row) {
  using T = typename Op::Element;
  const auto write = [&](int64_t i) __attribute__((always_inline)) {
    char product[sizeof(T)];
    Each<T>{by[i]}.template multiply<sizeof(T)>(product, from[i], 0);
    Op::template apply<sizeof(T)>(to[i], product);
  };
  int64_t i = 0;
  for (const int64_t end = row.prefetch ? count - kAheadRows : 0; i < end; ++i) {
    prefetch(to[i + kAheadRows], 0);
    prefetch(from[i + kAheadRows], 0);
    write(i);
  }
  for (; i < count; ++i) write(i);
}

template <class Op>
void weighted_rows(Rows<char> to, Rows<const char> from, Rows<const char> by, int64_t count,
                   const Row& row) {
  using T = typename Op::Element;
  const int64_t bytes = row.length * sizeof(T);
  if (row.length == 1) return weighted_elements<Op>(to, from, by, count, row);
  const int64_t step = row.factor_step;
  if constexpr (std::is_same_v<Op, Reduce<Sum, float>>) {
    // The loop over spans below takes more registers than there are, which short rows feel.
    const auto whole = [&](int64_t i, auto request) __attribute__((always_inline)) {
      prefetch(by[least(i + kAheadRows, count - 1)], 0);
      combine_products<Op>(to[i], from[i], Splat<T>{load<T>(by[i])}, 0, bytes, request);
    };
    if (step == 0) return with_later_rows(count, row, bytes, whole, to, from);
  }
  const int64_t span = row.factor_span * sizeof(T);
  const int64_t first_end = step == 0 ? bytes : span - row.factor_phase * sizeof(T);
  const auto write = [&](int64_t i, auto request) __attribute__((always_inline)) {
    char* const out = to[i];
    const char *const in = from[i], *factor = by[i];
    prefetch(by[least(i + kAheadRows, count - 1)], 0);
    for (int64_t at = 0, end = first_end; at < bytes; at = end, end += span, factor += step) {
      combine_products<Op>(out, in, Splat<T>{load<T>(factor)}, at, least(end, bytes), request);
    }
  };
  with_later_rows(count, row, bytes, write, to, from);
}

template <class Op>
void multiplied_rows(Rows<char> to, Rows<const char> from, Rows<const char> by, int64_t count,
                     const Row& row) {
  using T = typename Op::Element;
  if (row.length == 1) return weighted_elements<Op>(to, from, by, count, row);
  const int64_t bytes = row.length * sizeof(T);
  const auto write = [&](int64_t i, auto request) __attribute__((always_inline)) {
    combine_products<Op>(to[i], from[i], Each<T>{by[i]}, 0, bytes, request);
  };
  with_later_rows(count, row, bytes, write, to, from, by);
}

FactorKernel select_factors(Loop loop, Combine combine, Number number) {
  if (loop == Loop::GeneralProducts) return general_products(number);
  return with_factor_type(combine, number, [&]<class R, class T>(R, T) -> FactorKernel {
    return loop == Loop::Weighted ? weighted_rows<OpFor<R, T>> : multiplied_rows<OpFor<R, T>>;
  });
}

}  // namespace
}  // namespace pypto::core
