// What the planner knows of a call: sizes, strides and the update, and no data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>

#include "core/arithmetic.h"
#include "core/update.h"

namespace pypto::core {

using Sizes = std::span<const int64_t>;

// A call that selects this many elements could not finish, so it is refused. The limit also keeps
// every count of positions, columns or bytes far from overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// What the core throws at a call that it cannot take. Python sees a RuntimeError.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A dimension of input that no index selects. Strides count elements.
struct Axis {
  int64_t size;
  int64_t input_stride;
  int64_t values_stride;
  int64_t factor_stride = 0;
};

// A dimension of input that an index tensor selects.
struct IndexedAxis {
  int64_t size;
  int64_t input_stride;
  Number type;

  int64_t index_bytes() const { return size_of(type); }
};

// How the places follow one another.
enum class Order : uint8_t {
  Scattered,
  Sorted,    // rising or falling
  Constant,  // sorted, and one place takes half of the positions or more
};

// What the indices seem to be like. It may be wrong, which costs only time. As it starts, it says
// that nobody has looked.
struct Sample {
  Order order = Order::Scattered;
  // The places that are selected lie here.
  Range touched = {0, kHuge};
  // Neighbouring positions select places that are near each other.
  bool local = false;
  // Unlike the rest, this is no guess. If it is not 0, the positions form so many lines of one
  // length, and no two lines share a place, because an index such as `arange(n)[:, None]` rises
  // from line to line.
  int64_t lines_apart = 0;
};

// The spans borrow from the caller, so that a small call allocates nothing.
struct Problem {
  // The shape that values broadcasts to, and which of its dimensions count the positions.
  Sizes shape;
  int64_t position_dim = 0;
  int64_t position_rank = 1;

  std::span<const IndexedAxis> indexed;
  // The dimensions of one place, outermost first.
  std::span<const Axis> place;

  Update update = {};
  // The type of an element, and the size of one entry of values. A complex one may be two elements.
  Number number = Number::Float;
  int64_t value_bytes = 4;
  // The wider type, if any, in which each place is summed, to be rounded once.
  std::optional<Number> precise = std::nullopt;

  // The distance in values between consecutive positions, if it is always the same.
  std::optional<int64_t> values_step;
  // Every index also has one constant step from position to position, even where several dimensions
  // count the positions.
  bool in_line = true;
  Sample sample = {};
  // The one index, with any values_index, has been checked and sorted. See Note [Segments].
  bool prepared = false;
  // On an NPU: values has the selection's own shape, with nothing left to broadcast.
  bool values_are_whole = false;
  // For an update that gathers: the rows that values has.
  int64_t gathered_rows = 0;
  // Scratch that turning masks into positions takes, for each position.
  int64_t mask_bytes = 0;

  // input fills its span of memory with no gaps.
  bool dense = true;
  // Two elements of input may share an address.
  bool self_overlap = false;
  // Signs must be flipped on the way, for a negative or conjugate view.
  bool negated = false;
  // The first index has input's strides, as a mask of all of input may.
  bool laid_out_alike = false;
  // For a mask of all of input: their last size, if neither has gaps along it.
  int64_t mask_line = 0;

  std::optional<Sizes> tile = std::nullopt;
  std::optional<int64_t> view = std::nullopt;

  int64_t element_bytes() const { return size_of(number); }

  int64_t parts() const { return value_bytes / element_bytes(); }

  bool counts_positions(size_t dim) const {
    const auto d = static_cast<int64_t>(dim);
    return d >= position_dim && d < position_dim + position_rank;
  }
};

}  // namespace pypto::core
