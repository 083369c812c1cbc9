#include "core/cpu/census.h"

namespace pypto::core {

std::string Census::take() {
  std::string text;
  const auto add = [&](const char* kind, const char* name, std::atomic<int64_t>& count) {
    text.append(kind).append(" ").append(name).append(" ");
    text.append(std::to_string(count.exchange(0))).append("\n");
  };
  for (size_t i = 0; i < std::size(kLoopNames); ++i) add("loop", kLoopNames[i], loops_[i]);
  for (size_t i = 0; i < std::size(kPathNames); ++i) add("path", kPathNames[i], paths_[i]);
  for (size_t i = 0; i < std::size(kStrategyNames); ++i) {
    add("alone", kStrategyNames[i], strategies_[i][0]);
    add("threads", kStrategyNames[i], strategies_[i][1]);
  }
  return text;
}

}  // namespace pypto::core
