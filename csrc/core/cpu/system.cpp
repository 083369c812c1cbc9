#include "core/cpu/system.h"

#include <fstream>
#include <string>

namespace pypto::core {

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
#if defined(__x86_64__)
  // AMD's cores from Zen 4 on, the first with an L2 of this size.
  caches.one_stream_suffices = __builtin_cpu_is("amd") && caches.own >= kMiB;
#endif
  return caches;
}

}  // namespace pypto::core
