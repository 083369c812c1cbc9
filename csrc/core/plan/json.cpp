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

std::string launch_of(const NpuSchedule& s) {
  return Object()
      .flag("checks", s.checks)
      .flag("locates", s.locates)
      .flag("wide", s.wide)
      .flag("elementwise", s.layout.elementwise)
      .number("cores", s.cores)
      .number("tiles", s.tiles)
      .number("block", s.block)
      .number("locate_cores", s.locate_cores)
      .number("kernel_bytes", s.kernel_bytes)
      .str();
}

}  // namespace

std::string to_json(const Problem& problem, const Target& target, const Plan& plan,
                    Sizes selected) {
  const auto edges = [&](size_t dim) {
    Tile ends(std::min(count_pieces(problem, plan.tile, dim), kMaxEdges));
    for (size_t i = 0; i < ends.size(); ++i) ends[i] = piece(problem, plan.tile, dim, i).end;
    return ends;
  };
  const auto* npu = std::get_if<NpuSchedule>(&plan.schedule);
  return Object()
      .word("target", target.name)
      .word("strategy",
            npu ? name_of(npu->strategy) : name_of(std::get<CpuSchedule>(plan.schedule).strategy))
      .raw("values_shape", to_string(selected))
      .raw("tile_shape", to_string(plan.tile))
      .raw("tile_edges", list_of_lists(plan.tile.size(), edges))
      .number("num_tiles", plan.num_tiles)
      .number("cores", std::ssize(plan.load))
      .raw("load", to_string(plan.load))
      .number("tile_bytes", plan.tile_bytes)
      .number("buffer_bytes", plan.buffer_bytes)
      .number("buffer_capacity", target.buffer_bytes)
      .number("scratch_bytes", plan.scratch_bytes)
      .raw("launch", npu ? launch_of(*npu) : "null")
      .str();
}

}  // namespace pypto::core
