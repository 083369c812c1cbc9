#include "core/plan/plan.h"

namespace pypto::core {
namespace {

// Enough pieces of each dimension to draw a tiling.
constexpr int64_t kMaxEdges = 256;

class Object {
 public:
  Object& raw(const char* key, const std::string& value) {
    text_.append(text_.empty() ? "\"" : ", \"").append(key).append("\": ").append(value);
    return *this;
  }
  Object& number(const char* key, int64_t value) { return raw(key, std::to_string(value)); }
  Object& flag(const char* key, bool value) { return raw(key, value ? "true" : "false"); }
  Object& word(const char* key, std::string_view value) {
    return raw(key, std::string("\"").append(value).append("\""));
  }
  std::string str() const { return "{" + text_ + "}"; }

 private:
  std::string text_;
};

template <class Item>
std::string list_of_lists(size_t count, Item item) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i) text.append(i ? ", " : "").append(to_string(item(i)));
  return text + "]";
}

}  // namespace

std::string to_json(const Problem& problem, const NpuSchedule& s) {
  const Layout& layout = s.layout;
  const auto indexed = [&](size_t i) {
    const IndexedAxis& axis = problem.indexed[i];
    return Tile{axis.size, layout.units_between(axis)};
  };
  const auto strip = [&](size_t i) {
    const Axis& axis = layout.strips()[i];
    return Tile{axis.size, axis.input_stride, axis.values_stride};
  };
  return Object()
      .word("combine", name_of(problem.update.combine))
      .word("outside", name_of(problem.update.outside))
      .flag("precise", problem.precise.has_value())
      .flag("sorted", s.sorted)
      .flag("direct", s.direct)
      .flag("float_keys", s.float_keys)
      .flag("folded", layout.folded)
      .number("cores", s.cores)
      .number("positions", layout.positions)
      .number("places", layout.places)
      .number("unit", layout.unit)
      .number("values_step", problem.values_step.value_or(0))
      .number("width", layout.row.size)
      .raw("indexed", list_of_lists(problem.indexed.size(), indexed))
      .raw("strips", list_of_lists(layout.strips().size(), strip))
      .number("view", s.view)
      .number("tile_positions", s.tile_positions)
      .number("block_columns", s.block_columns)
      .number("block", s.block)
      .number("column_group", s.column_group)
      .number("locate_block", s.locate_block)
      .number("locate_cores", s.locate_cores)
      .number("kernel_bytes", s.kernel_bytes)
      .str();
}

std::string to_json(const Problem& problem, const Target& target, const Plan& plan) {
  const auto edges = [&](size_t dim) {
    Tile ends(std::min(count_pieces(problem, plan.tile, dim), kMaxEdges));
    for (size_t i = 0; i < ends.size(); ++i) ends[i] = piece(problem, plan.tile, dim, i).end;
    return ends;
  };
  const auto* npu = std::get_if<NpuSchedule>(&plan.schedule);
  return Object()
      .word("target", target.name)
      .word("strategy", npu ? (npu->sorted ? "runs" : "tiles")
                            : name_of(std::get<CpuSchedule>(plan.schedule).strategy))
      .raw("values_shape", to_string(problem.shape))
      .raw("tile_shape", to_string(plan.tile))
      .raw("tile_edges", list_of_lists(plan.tile.size(), edges))
      .number("num_tiles", plan.num_tiles)
      .number("cores", std::ssize(plan.load))
      .raw("load", to_string(plan.load))
      .number("tile_bytes", plan.tile_bytes)
      .number("buffer_bytes", plan.buffer_bytes)
      .number("buffer_capacity", target.buffer_bytes)
      .number("scratch_bytes", plan.scratch_bytes)
      .raw("launch", npu ? to_json(problem, *npu) : "null")
      .str();
}

}  // namespace pypto::core
