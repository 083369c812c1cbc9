#include "core/plan/settings.h"

#include <sstream>

#include "core/problem.h"

namespace pypto::core {
namespace {

template <class Visit>
void for_each_setting(Target& target, Visit visit) {
#define PYPTO_NAMED(name)    \
  {                          \
    #name, &Thresholds::name \
  }
  static constexpr std::pair<const char*, int64_t Thresholds::*> kNamed[] = {
      PYPTO_NAMED(scratch_per_position),
      PYPTO_NAMED(scratch_per_thread),
      PYPTO_NAMED(block_positions),
      PYPTO_NAMED(max_int32_places),
      PYPTO_NAMED(min_row_cost),
      PYPTO_NAMED(miss_cost),
      PYPTO_NAMED(sort_cost),
      PYPTO_NAMED(cost_per_thread),
      PYPTO_NAMED(fills_per_copy),
      PYPTO_NAMED(table_passes),
      PYPTO_NAMED(min_turns),
      PYPTO_NAMED(aliasing_bytes),
      PYPTO_NAMED(interleaved_columns),
      PYPTO_NAMED(min_crossed_bytes),
      PYPTO_NAMED(long_row_bytes),
      PYPTO_NAMED(long_column_bytes),
      PYPTO_NAMED(local_bytes),
      PYPTO_NAMED(cold_table_bytes),
      PYPTO_NAMED(min_stream_bytes),
      PYPTO_NAMED(min_cost_in_turns),
      PYPTO_NAMED(ahead_bytes),
      PYPTO_NAMED(slack_divisor),
      PYPTO_NAMED(buckets_per_thread),
      PYPTO_NAMED(max_buckets),
      PYPTO_NAMED(min_sampled_positions),
      PYPTO_NAMED(sample_windows),
      PYPTO_NAMED(window_positions),
      PYPTO_NAMED(max_places_per_position),
      PYPTO_NAMED(min_sorted_contest_bytes),
      PYPTO_NAMED(gradient_part_elements),
      PYPTO_NAMED(least_precise_row),
      PYPTO_NAMED(most_copied_per_selected),
      PYPTO_NAMED(tiles_per_core),
      PYPTO_NAMED(max_matched_positions),
      PYPTO_NAMED(max_float_key),
  };
#undef PYPTO_NAMED
  static_assert(std::size(kNamed) * sizeof(int64_t) == sizeof(Thresholds), "name every threshold");
  visit("buffer_bytes", target.buffer_bytes);
  for (const auto& [name, member] : kNamed) visit(name, target.thresholds.*member);
}

}  // namespace

std::string settings_of(const Target& target) {
  std::ostringstream text;
  Target copy = target;
  for_each_setting(copy,
                   [&](const char* name, int64_t value) { text << name << ' ' << value << ' '; });
  return text.str();
}

Target with_settings(Target target, const std::string& settings) {
  std::istringstream text(settings);
  for (std::string given; text >> given;) {
    int64_t value = 0;
    text >> value;
    bool taken = false;
    for_each_setting(target, [&](const char* name, int64_t& setting) {
      if (given != name || value < 1) return;
      setting = value;
      taken = true;
    });
    if (!taken) {
      throw Refusal("a setting is " + given + " " + std::to_string(value) +
                    "; expected the name of a threshold and a positive number");
    }
  }
  return target;
}

}  // namespace pypto::core
