// Loops over boolean masks.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

int64_t count_true(const uint8_t* mask, int64_t step, int64_t count) {
  int64_t total = 0;
  int64_t i = 0;
  if (step == 1) {
    // Byte counters, emptied before they can overflow.
    using Vector = Lanes<uint8_t, kVector>::Vector;
    while (i + kVector <= count) {
      Vector counters = {};
      for (int round = 0; round < 255 && i + kVector <= count; ++round, i += kVector) {
        Vector bytes;
        std::memcpy(&bytes, mask + i, kVector);
        counters -= Vector(bytes != 0);
      }
      for (int lane = 0; lane < kVector; ++lane) total += counters[lane];
    }
  }
  for (; i < count; ++i) total += mask[i * step] != 0;
  return total;
}

// Never stores to an element that the mask leaves out: another thread may own it.
void fill_masked(char* input, const uint8_t* mask, int64_t count, const char* value,
                 int64_t element_bytes) {
  with_word(element_bytes, [&]<class T>(T) {
    typedef T Unaligned __attribute__((aligned(1), may_alias));
    Unaligned* __restrict const out = reinterpret_cast<Unaligned*>(input);
    const uint8_t* __restrict const in = mask;
    const int64_t size = count;
    const T word = load<T>(value);
    if constexpr (kVector == 64 || (kVector == 32 && sizeof(T) >= 4)) {
      // The compiler turns this into masked stores.
      for (int64_t i = 0; i < size; ++i) {
        if (in[i]) out[i] = word;
      }
    } else {
      constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f;
      int64_t i = 0;
      for (; i + 8 <= size; i += 8) {
        const auto bytes = load<uint64_t>(reinterpret_cast<const char*>(in + i));
        uint64_t set = (bytes | ((bytes & kLow) + kLow)) & ~kLow;
        if (set == ~kLow) {
          for (int j = 0; j < 8; ++j) out[i + j] = word;
        } else {
          for (; set != 0; set &= set - 1) out[i + __builtin_ctzll(set) / 8] = word;
        }
      }
      for (; i < size; ++i) {
        if (in[i]) out[i] = word;
      }
    }
  });
}

}  // namespace
}  // namespace pypto::core
