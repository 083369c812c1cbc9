// Carrying a result from a private table into input. An element that changed there was selected;
// any other may belong to another worker, or lie on a read-only page.
#pragma once

#include "core/kernels/ops.h"

namespace pypto::core {
namespace {

// Has a bit for each byte of a line, which is set if that byte's element has changed.
template <class T>
PYPTO_INLINE uint64_t changed_bytes(const char* before, const char* after) {
  uint64_t bits = 0;
  for (int at = 0; at < kLine; at += kVector) {
    typename Lanes<T, kVector>::Vector old, now;
    std::memcpy(&old, before + at, kVector);
    std::memcpy(&now, after + at, kVector);
    const auto words = typename Lanes<uint64_t, kVector>::Vector(old != now);
    for (int word = 0; word < kVector / 8; ++word) {
      // The product gathers the top bit of each byte in its own top byte.
      bits |= (words[word] & 0x8080808080808080) * 0x0002040810204081 >> 56 << (at + 8 * word);
    }
  }
  return bits;
}

void store_changes(char* input, const char* before, const char* after, int64_t bytes,
                   int64_t element_bytes) {
  with_word(element_bytes, [&]<class T>(T) {
    constexpr uint64_t kFirstBytes = ~uint64_t{0} / ((1 << sizeof(T)) - 1);
    char* const out = input;
    const char* const old = before;
    const char* const now = after;
    const int64_t size = bytes;
    int64_t at = 0;
    for (; at + kLine <= size; at += kLine) {
      const uint64_t changed = changed_bytes<T>(old + at, now + at);
      if (~changed == 0) {
        Copy<T>::template apply<kLine>(out + at, now + at);
        continue;
      }
      for (uint64_t rest = changed & kFirstBytes; rest != 0; rest &= rest - 1) {
        const int64_t place = at + __builtin_ctzll(rest);
        store(out + place, load<T>(now + place));
      }
    }
    for (; at < size; at += sizeof(T)) {
      if (load<T>(old + at) != load<T>(now + at)) store(out + at, load<T>(now + at));
    }
  });
}

}  // namespace
}  // namespace pypto::core
