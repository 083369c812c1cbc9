#include "core/cpu/system.h"

#include <fstream>
#include <sstream>
#include <string>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace pypto::core {

#ifdef __linux__

// sysconf would be shorter, but gives nothing on Arm, and on some AMD processors the sum of all
// L3s.
Caches this_machines_caches() {
  Caches caches;
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int level = 0;
    int64_t kibibytes = 0;
    if (!(std::ifstream(folder + "/level") >> level)) break;
    if (!(std::ifstream(folder + "/size") >> kibibytes) || kibibytes <= 0) continue;
    if (level == 2) caches.own = times(kibibytes, kKiB);
    if (level == 3) caches.shared = times(kibibytes, kKiB);
  }
  return caches;
}

void ask_for_huge_pages(void* data, int64_t bytes) {
  const int64_t head = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + head, (bytes - head) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// proc(5), field 9.
bool is_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line, field;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int number = 3; number < 9; ++number) fields >> field;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

#else

Caches this_machines_caches() { return {}; }
void ask_for_huge_pages(void* /*data*/, int64_t /*bytes*/) {}
bool is_forked() { return false; }

#endif

}  // namespace pypto::core
