#include "check/call.h"

#include <ATen/MemoryOverlap.h>

#include <sstream>

#include "check/byte_masks.h"
#include "check/derived.h"
#include "check/strict.h"
#include "core/bad_index.h"
#include "core/plan/tiles.h"
#include "dtypes.h"
#include "private_names.h"

namespace pypto {
namespace {

// Broadcasting can ask for more positions than any call could visit. Beyond this many, some
// operand has to really hold that many elements.
constexpr int64_t kMaxBroadcastPositions = int64_t{1} << 32;

void check_plain(const Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.defined(), name, " is undefined; expected a tensor");
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_nested(), name,
                              " has layout ", tensor.layout(), tensor.is_nested() ? ", nested" : "",
                              "; expected a dense strided tensor");
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::isQIntType(tensor.scalar_type()), name, " is quantized (",
                              tensor.scalar_type(), "); expected a plain dtype");
}

int64_t stored_elements(const Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().nbytes() / tensor.element_size() : 0;
}

template <class Int>
void check_mask(const Index& mask, c10::ArrayRef<Int> sizes) {
  const auto shape = sizes_of<Int>(mask.tensor);
  for (size_t i = 0; i < shape.size(); ++i) {
    TORCH_CHECK_INDEX(!differ(shape[i], sizes[mask.dim + i]), "The shape of the mask ", shape,
                      " at index ", i, " does not match the shape of the indexed tensor ", sizes,
                      " at index ", mask.dim + i);
  }
  if constexpr (std::is_same_v<Int, int64_t>) {
    const int64_t entries = mask.tensor.numel();
    TORCH_CHECK(entries <= kMaxBroadcastPositions || entries <= stored_elements(mask.tensor),
                "a mask is expanded to shape ", shape, "; expected at most 2^32 entries");
  }
}

template <class Int>
c10::SmallVector<Int, 6> common_shape(c10::ArrayRef<Index> indices) {
  const auto with_shape = [](const Index& index, auto use) {
    const Int count = index.count;
    use(index.is_mask() ? c10::ArrayRef<Int>(count) : sizes_of<Int>(index.tensor));
  };
  const auto all_shapes = [&] {
    std::ostringstream text;
    for (const Index& index : indices) {
      with_shape(index,
                 [&](auto shape) { text << (&index == indices.data() ? "" : ", ") << shape; });
    }
    return text.str();
  };
  c10::SmallVector<Int, 6> common;
  for (const Index& index : indices) {
    with_shape(index, [&](c10::ArrayRef<Int> shape) {
      if (shape.size() > common.size()) {
        common.insert(common.begin(), shape.size() - common.size(), Int(1));
      }
      for (size_t i = 0; i < shape.size(); ++i) {
        Int& size = common[common.size() - shape.size() + i];
        if (same<Int>(size, 1) || (!known(size) && differ<Int>(shape[i], 1))) {
          size = shape[i];
        } else {
          TORCH_CHECK_INDEX(same<Int>(shape[i], 1) || !differ(size, shape[i]),
                            "shape mismatch: indexing tensors could not be broadcast together "
                            "with shapes ",
                            all_shapes());
        }
      }
    });
  }
  return common;
}

template <class Int>
void check_values(const Arguments& a, const Selection<Int>& selection) {
  const auto gathered = gathered_shape<Int>(a, selection.position_dim);
  const c10::ArrayRef<Int> shape = gathered;
  TORCH_CHECK(broadcasts_to<Int>(shape, selection.shape), "shape mismatch: value tensor of shape ",
              shape, " cannot be broadcast to indexing result of shape ",
              c10::ArrayRef<Int>(selection.shape));
  TORCH_CHECK(a.values.scalar_type() == a.self.scalar_type(),
              "Index put requires the source and destination dtypes match, got ",
              a.self.scalar_type(), " for the destination and ", a.values.scalar_type(),
              " for the source.");
}

template <class Int>
void check_not_into_nothing(c10::ArrayRef<Int> sizes, const Selection<Int>& selection) {
  for (const Index& index : selection.indices) {
    if (index.is_mask() || !same<Int>(sizes[index.dim], 0)) continue;
    const auto shape = selection.position_shape();
    TORCH_CHECK_INDEX(
        !std::all_of(shape.begin(), shape.end(), [](const Int& n) { return differ<Int>(n, 0); }),
        core::bad_index_message("", index.dim, 0));
  }
}

void check_position_count(const Tensor& self, const Selection<int64_t>& selection) {
  int64_t positions = 1;
  for (const int64_t size : selection.position_shape()) {
    positions = core::times(positions, std::max<int64_t>(size, 0));
  }
  if (positions <= kMaxBroadcastPositions) return;
  int64_t held = stored_elements(self);
  for (const Index& index : selection.indices) held = std::max(held, stored_elements(index.tensor));
  TORCH_CHECK(positions <= held, "the indices broadcast to shape ", selection.position_shape(),
              "; expected at most 2^32 positions, or no more than input or an index stores");
}

void check_reduction(at::ScalarType dtype, const Options& options) {
  using core::Combine;
  const core::Update& update = options.update;
  const bool compares = update.combine == Combine::Max || update.combine == Combine::Min;
  TORCH_CHECK_NOT_IMPLEMENTED(update.overwrites() || can_add(dtype), "input has dtype ", dtype,
                              update.only_puts()
                                  ? ", which has no addition; expected accumulate=False"
                                  : ", which has no arithmetic; expected reduce=None");
  TORCH_CHECK_NOT_IMPLEMENTED(!(compares && c10::isComplexType(dtype)), "reduce is '",
                              name_of(update.combine), "' but input has dtype ", dtype,
                              ", which has no order; expected a real dtype");
  TORCH_CHECK_NOT_IMPLEMENTED(!(update.averages() && dtype == at::kBool),
                              "reduce is 'mean' but input has dtype Bool; expected numbers");
  if (!options.accumulate_dtype) return;
  const at::ScalarType precise = *options.accumulate_dtype;
  TORCH_CHECK(!update.overwrites(), "accumulate_dtype is ", precise,
              " but accumulate is False; expected accumulate=True");
  TORCH_CHECK(!compares, "accumulate_dtype is ", precise, " but reduce is '",
              name_of(update.combine), "', which never rounds; expected 'sum', 'prod' or 'mean'");
  const bool complex = c10::isComplexType(dtype);
  TORCH_CHECK(complex || c10::isFloatingType(dtype), "accumulate_dtype is ", precise,
              " but input has dtype ", dtype, "; expected a floating dtype");
  if (precise == dtype) return;
  TORCH_CHECK(can_add(precise) &&
                  (complex ? c10::isComplexType(precise) : c10::isFloatingType(precise)) &&
                  c10::elementSize(precise) > c10::elementSize(dtype),
              "accumulate_dtype is ", precise, "; expected input's dtype, ", dtype, ", or a wider ",
              complex ? "complex" : "floating", " one");
}

}  // namespace

void check_storage(const Tensor& tensor, const char* name) {
  TORCH_CHECK(!unstable::has_no_memory(tensor), name,
              " is a ZeroTensor, which has no memory; clone it");
  if (tensor.is_meta() || !tensor.has_storage() || tensor.numel() == 0) return;
  TORCH_CHECK(tensor.storage_offset() >= 0, name, " has storage offset ", tensor.storage_offset(),
              ", and so starts before its storage; expected at least 0");
  int64_t elements = tensor.numel();
  if (!tensor.is_contiguous()) {
    elements = 1;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      elements = core::plus(elements, core::times(tensor.size(dim) - 1, tensor.stride(dim)));
    }
  }
  const int64_t needed =
      core::times(core::plus(tensor.storage_offset(), elements), tensor.element_size());
  const auto held = static_cast<int64_t>(tensor.storage().nbytes());
  TORCH_CHECK(held >= needed, name, " of shape ", tensor.sizes(), " needs ", needed,
              " bytes of storage, but its storage has ", held);
}

template <class Int>
void check_tensors(const Arguments& a) {
  const auto check = [&](const Tensor& tensor, const char* name) {
    check_plain(tensor, name);
    if constexpr (std::is_same_v<Int, int64_t>) check_storage(tensor, name);
  };
  check(a.self, "input");
  const at::Device device = a.self.device();
  const auto check_numbers = [&](const Tensor& numbers, const char* name) {
    check(numbers, name);
    const bool movable = numbers.dim() == 0 && !numbers.is_meta();
    TORCH_CHECK(numbers.device() == device || movable || device.is_meta() ||
                    (numbers.is_cpu() && same<Int>(at::symint::numel<Int>(numbers), 1)),
                name, " is on ", numbers.device(), "; expected input's device, ", device);
  };
  const auto check_index = [&](const Tensor& index, const char* name) {
    check(index, name);
    TORCH_CHECK(index.device() == device || index.is_cpu() || device.is_meta() ||
                    (device.is_cpu() && !index.is_meta()),
                name, " is on ", index.device(), "; expected the CPU or input's device, ", device);
  };
  check_numbers(a.values, "values");
  for (size_t i = 0; i < a.indices.size(); ++i) {
    const Tensor& index = index_at(a.indices, i);
    if (index.defined()) check_index(index, "an index");
  }
  if (a.options.values_index) check_index(*a.options.values_index, "values_index");
  if (a.options.values_scale) check_numbers(*a.options.values_scale, "values_scale");
}

int64_t count_on_device(const Tensor& mask) {
  return mask.is_meta() ? kUnknown : mask.count_nonzero().item<int64_t>();
}

template <class Int>
Selection<Int> check_indices(c10::ArrayRef<Int> sizes, const Indices& indices, core::Update update,
                             MaskCounter count) {
  Selection<Int> selection(std::ssize(sizes), indices);
  for (Index& index : selection.indices) {
    if (!index.is_mask()) continue;
    check_mask(index, sizes);
    index.count = count(index.tensor);
  }

  selection.update = update;
  selection.update.unique |= selection.is_one_mask();

  const auto positions = common_shape<Int>(selection.indices);
  for (const int64_t place_dim : selection.place_dims) selection.shape.push_back(sizes[place_dim]);
  selection.shape.insert(selection.shape.begin() + selection.position_dim, positions.begin(),
                         positions.end());
  return selection;
}

namespace {

template <class Int>
Selection<Int> check_shapes(const Arguments& a, MaskCounter count) {
  const Options& options = a.options;
  if (options.strict) check_contract<Int>(a);
  const auto sizes = sizes_of<Int>(a.self);
  Selection<Int> selection = check_indices<Int>(sizes, a.indices, options.update, count);
  if (options.derives()) {
    check_derivation(a, selection);
  } else if (selection.is_one_mask() && options.update.overwrites() &&
             same<Int>(at::symint::numel<Int>(a.values), 1)) {
    selection.update.source = core::Source::Fill;
  }
  if (!options.update.skips()) check_not_into_nothing(sizes, selection);
  if (!selection.fills()) check_values(a, selection);
  if constexpr (std::is_same_v<Int, int64_t>) check_position_count(a.self, selection);
  check_reduction(a.self.scalar_type(), options);
  core::check_tile_options(options.tile(), options.view_shape, std::ssize(selection.shape));
  return selection;
}

}  // namespace

template <class Int>
Selection<Int> check_call(const Arguments& a, MaskCounter count, bool reads_bytes) {
  check_tensors<Int>(a);
  if (!may_mean_masks(a)) return check_shapes<Int>(a, count);
  if (reads_bytes) refuse_masks(a);
  try {
    return check_shapes<Int>(a, count);
  } catch (c10::Error& error) {
    TORCH_RETHROW(error, kBytesArePositions);
  }
}

void refuse_overlap(const Arguments& a, const Selection<int64_t>& selection) {
  if (selection.fills()) return;
  // Derived values stand for a new tensor.
  if (!selection.update.derives()) at::assert_no_overlap(a.self, a.values);
  for (const Index& index : selection.indices) at::assert_no_overlap(a.self, index.tensor);
}

template void check_tensors<int64_t>(const Arguments&);
template Selection<int64_t> check_indices(c10::IntArrayRef, const Indices&, core::Update,
                                          MaskCounter);
template Selection<int64_t> check_call(const Arguments&, MaskCounter, bool);
template Selection<c10::SymInt> check_call(const Arguments&, MaskCounter, bool);

}  // namespace pypto
