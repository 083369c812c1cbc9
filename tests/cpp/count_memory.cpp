// Preloaded into a process, this counts what is held of the C library's heap. PyTorch's allocator
// and operator new both come here.
#include <malloc.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace {

std::atomic<int64_t> held, peak, start;

void* counted(void* block) {
  const int64_t now = held += malloc_usable_size(block);
  for (int64_t seen = peak; now > seen && !peak.compare_exchange_weak(seen, now);) {
  }
  return block;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* memalign(size_t to, size_t bytes) { return counted(__libc_memalign(to, bytes)); }
void* aligned_alloc(size_t to, size_t bytes) { return memalign(to, bytes); }

int posix_memalign(void** block, size_t to, size_t bytes) {
  return (*block = memalign(to, bytes)) ? 0 : ENOMEM;
}

void* realloc(void* block, size_t bytes) {
  held -= malloc_usable_size(block);
  return counted(__libc_realloc(block, bytes));
}

void free(void* block) {
  held -= malloc_usable_size(block);
  __libc_free(block);
}

// The most that was held, beyond what was held at the last call of this.
int64_t take_peak() { return peak.exchange(held) - start.exchange(held); }
}
#pragma GCC visibility pop
