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
      PYPTO_NAMED(min_inner_positions),
      PYPTO_NAMED(min_cold_strided_row),
      PYPTO_NAMED(aliasing_bytes),
      PYPTO_NAMED(interleaved_columns),
      PYPTO_NAMED(interleaved_group),
      PYPTO_NAMED(min_row_cost),
      PYPTO_NAMED(fills_per_copy),
      PYPTO_NAMED(narrow_bytes),
      PYPTO_NAMED(max_int32_places),
      PYPTO_NAMED(bytes_per_thread),
      PYPTO_NAMED(entries_per_mask_reader),
      PYPTO_NAMED(bytes_per_tallying_thread),
      PYPTO_NAMED(positions_per_checker),
      PYPTO_NAMED(positions_per_sorter),
      PYPTO_NAMED(positions_per_thread),
      PYPTO_NAMED(work_per_large_table),
      PYPTO_NAMED(column_bytes_per_thread),
      PYPTO_NAMED(long_column_bytes),
      PYPTO_NAMED(long_call_bytes),
      PYPTO_NAMED(least_column_bytes),
      PYPTO_NAMED(undo_passes),
      PYPTO_NAMED(min_threads_to_sort_cached),
      PYPTO_NAMED(sort_alone_table_bytes),
      PYPTO_NAMED(sort_alone_positions),
      PYPTO_NAMED(sort_sums_row_bytes),
      PYPTO_NAMED(sort_sums_caches),
      PYPTO_NAMED(bucket_bytes),
      PYPTO_NAMED(max_separate_buckets),
      PYPTO_NAMED(sort_gathers_row_bytes),
      PYPTO_NAMED(sort_gathers_repeats),
      PYPTO_NAMED(sort_gathers_caches),
      PYPTO_NAMED(gather_bucket_bytes),
      PYPTO_NAMED(max_gather_buckets),
      PYPTO_NAMED(buckets_per_thread),
      PYPTO_NAMED(granules_per_bucket),
      PYPTO_NAMED(max_granule_bytes),
      PYPTO_NAMED(crowded_divisor),
      PYPTO_NAMED(order_samples),
      PYPTO_NAMED(range_slack_divisor),
      PYPTO_NAMED(cold_table_bytes),
      PYPTO_NAMED(min_stream_bytes),
      PYPTO_NAMED(min_ragged_stream_row),
      PYPTO_NAMED(min_interleaved_bytes),
      PYPTO_NAMED(min_interleaved_call),
      PYPTO_NAMED(min_listed_index_bytes),
      PYPTO_NAMED(ahead_bytes),
      PYPTO_NAMED(max_places_per_position),
      PYPTO_NAMED(max_marks_per_position),
      PYPTO_NAMED(max_bits_per_position),
      PYPTO_NAMED(gradient_part_elements),
      PYPTO_NAMED(least_read_elements),
      PYPTO_NAMED(least_precise_row),
      PYPTO_NAMED(most_copied_per_selected),
      PYPTO_NAMED(min_line_positions),
      PYPTO_NAMED(sort_cached_bytes),
      PYPTO_NAMED(min_sampled_positions),
      PYPTO_NAMED(sample_window),
      PYPTO_NAMED(local_bytes),
      PYPTO_NAMED(min_run),
      PYPTO_NAMED(min_crossed_elements),
      PYPTO_NAMED(widened_per_written),
      PYPTO_NAMED(min_sorted_bytes),
      PYPTO_NAMED(min_crossed_strip_bytes),
      PYPTO_NAMED(long_strided_row),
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
