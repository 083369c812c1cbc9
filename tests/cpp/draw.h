// The tests' one source of chance.
#pragma once

#include <cmath>
#include <random>
#include <sstream>

#include "core/plan/settings.h"

inline std::mt19937_64 generator(0);

inline int64_t below(int64_t limit) { return generator() % limit; }

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[below(choices.size())];
}

// Each number becomes 1, its fourth root or its square root, or stays.
inline pypto::core::Target shrunken(const pypto::core::Target& target) {
  std::istringstream usual(settings_of(target));
  std::ostringstream settings;
  std::string name;
  for (int64_t value; usual >> name >> value;) {
    const double power = one_of({0.0, 0.25, 0.25, 0.5, 0.5, 1.0});
    settings << name << ' ' << int64_t(std::pow(value, power)) << ' ';
  }
  // What follows from a sample of the indices needs all of these at once.
  if (below(4) == 0) {
    settings << "min_sampled_positions 1 sample_windows 3 block_positions 8 window_positions 8 "
             << "scratch_per_thread " << target.thresholds.scratch_per_thread;
  }
  return with_settings(target, settings.str());
}
