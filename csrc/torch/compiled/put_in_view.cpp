// The one operator of compiled graphs, in place and not: index_update with what PyTorch's siblings
// need besides, into a view of `base`. That is given by its strides and its distance from the
// base's start, and made at run time, since a compiled function is called again at other storage
// offsets. With no dtype, it is all of base.
//
// Exported programs and packages from AOTInductor name these schemas, so they only ever gain
// optional arguments.
#include "compiled/put_in_view.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include "cpu/index_put.h"
#include "cpu/memory.h"
#include "dtypes.h"
#include "find_operator.h"
#include "lower/operands.h"
#include "registration.h"

namespace pypto {
namespace {

// A dtype is passed by its name in Python, which is empty for None.
at::ScalarType dtype_named(const std::string& name) {
  const auto found = c10::getStringToDtypeMap().find(name);
  TORCH_CHECK(found != c10::getStringToDtypeMap().end(), "there is no dtype ", name);
  return found->second;
}

std::string name_of(std::optional<at::ScalarType> dtype) {
  return dtype ? std::string(c10::getDtypeNames(*dtype).first) : "";
}

Tensor view_of(const Tensor& base, c10::IntArrayRef sizes, c10::IntArrayRef strides,
               int64_t byte_offset, at::ScalarType dtype) {
  if (byte_offset == 0 && dtype == base.scalar_type() && sizes == base.sizes() &&
      strides == base.strides()) {
    return base;
  }
  const int64_t start = base.storage_offset() * base.element_size() + byte_offset;
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(dtype));
  TORCH_CHECK(start % element_bytes == 0, "a view of dtype ", dtype, " starts at byte ", start,
              " of its storage; expected a multiple of ", element_bytes);
  if (dtype == base.scalar_type()) return base.as_strided(sizes, strides, start / element_bytes);
  const int64_t stored = base.storage().nbytes() / base.element_size();
  const int64_t ratio = std::max<int64_t>(element_bytes / base.element_size(), 1);
  return base.as_strided({stored / ratio * ratio}, {1}, 0)
      .view(dtype)
      .as_strided(sizes, strides, start / element_bytes);
}

// An index that does not wrap refuses negative entries.
void put_for_compiler_(const Arguments& a, bool wraps, bool values_wrap) {
  // The compiled function keeps the history and counts the version.
  const at::AutoDispatchBelowADInplaceOrView below;
  check_tensors<int64_t>(a);
  // Inductor drops a clone that it thinks idle, so overlap here is no fault of the program's.
  Indices separate = a.indices.copy();
  for (size_t i = 0; i < separate.size(); ++i) {
    const Tensor& index = index_at(a.indices, i);
    if (index.defined()) separate.set(i, apart_from(a.self, index));
  }
  Tensor values = a.options.derives() ? a.values : apart_from(a.self, a.values);
  // The loops that take an alpha flip no signs.
  if (a.options.update.alpha != 1) values = values.resolve_neg();
  Arguments call{a.self, separate, values, a.options};
  core::Update& update = call.options.update;
  if (((wraps && values_wrap) || update.skips()) && update.alpha == 1) return index_put_(call);

  // No schema of the public operators can express an alpha or a refusal of negative indices, so
  // only the CPU's kernel takes them.
  TORCH_CHECK(a.self.is_cpu(), "input is on ", a.self.device(), "; expected the CPU");
  TORCH_CHECK(
      update.alpha == 1 ||
          (update.combine == core::Combine::Sum && !a.options.values_scale && !update.unique &&
           core::with_common_float(number_of(a.self.scalar_type()), core::kExists) &&
           a.self.is_floating_point() && !a.self.is_neg() &&
           a.options.accumulate_dtype.value_or(at::kFloat) == at::kFloat),
      "alpha is ", update.alpha, "; expected 1, or a plain sum of floats");
  RECORD_FUNCTION("pypto::index_update_", c10::ArrayRef<const c10::IValue>{});
  const auto outside = [&](bool wrap) {
    return wrap || update.skips() ? update.outside : core::Outside::Refuse;
  };
  if (a.options.values_index) update.gather = outside(values_wrap);
  update.outside = outside(wraps);
  cpu::put_(call);
}

// Inductor's C++ wrapper boxes a SymInt[] as a list of SymInt, which a kernel that takes plain
// integers cannot unbox. Until a graph is lowered, `view` takes the place of the numbers.
void put_in_view_(const Tensor& base, c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides,
                  c10::SymInt byte_offset, std::string dtype, const Indices& indices,
                  const Tensor& values, std::string reduce, bool include_self,
                  at::OptionalIntArrayRef tile_shape, std::optional<int64_t> view_shape,
                  bool strict, bool skip_out_of_bounds, bool unique_indices,
                  std::string accumulate_dtype, const MaybeTensor& values_index,
                  const MaybeTensor& values_scale, bool wraps, bool values_wrap,
                  const at::Scalar& alpha, const MaybeTensor& view) {
  Options options = options_from_flags(/*accumulate=*/false, tile_shape, view_shape, strict,
                                       skip_out_of_bounds, unique_indices, std::nullopt);
  if (!reduce.empty()) set_reduction(options.update, reduce, include_self);
  if (!accumulate_dtype.empty()) options.accumulate_dtype = dtype_named(accumulate_dtype);
  options.derive(values_index, values_scale);
  options.update.alpha = alpha.toDouble();
  const Tensor target = dtype.empty() ? view.value_or(base)
                                      : view_of(base, C10_AS_INTARRAYREF_SLOW(sizes),
                                                C10_AS_INTARRAYREF_SLOW(strides),
                                                byte_offset.expect_int(), dtype_named(dtype));
  put_for_compiler_({target, indices, values, options}, wraps, values_wrap);
}

// `strides` are those that the view's own refer to. A compiler may have chosen others since.
Tensor empty_result(const Tensor& base, c10::SymIntArrayRef strides, const std::string& dtype) {
  return dtype.empty() ? at::empty_like(base)
                       : base.new_empty_strided_symint(base.sym_sizes(), strides);
}

Tensor put_in_copy(const Tensor& base, c10::SymIntArrayRef base_strides, c10::SymIntArrayRef sizes,
                   c10::SymIntArrayRef strides, c10::SymInt byte_offset, std::string dtype,
                   const Indices& indices, const Tensor& values, std::string reduce,
                   bool include_self, at::OptionalIntArrayRef tile_shape,
                   std::optional<int64_t> view_shape, bool strict, bool skip_out_of_bounds,
                   bool unique_indices, std::string accumulate_dtype,
                   const MaybeTensor& values_index, const MaybeTensor& values_scale, bool wraps,
                   bool values_wrap, const at::Scalar& alpha) {
  const Tensor result = empty_result(base, base_strides, dtype);
  if (result.is_cpu() && dtype.empty()) cpu::on_huge_pages(result);
  result.copy_(base);
  put_in_view_(result, sizes, strides, byte_offset, dtype, indices, values, reduce, include_self,
               tile_shape, view_shape, strict, skip_out_of_bounds, unique_indices, accumulate_dtype,
               values_index, values_scale, wraps, values_wrap, alpha, std::nullopt);
  return result;
}

// put_in_copy's twin, which compilers find by its name and its arguments. See compile/tracing.py.
const Tensor& put_in_base_(const Tensor& base, c10::SymIntArrayRef base_strides,
                           c10::SymIntArrayRef sizes, c10::SymIntArrayRef strides,
                           c10::SymInt byte_offset, std::string dtype, auto... rest) {
  if (!dtype.empty() && base.sym_strides() != base_strides) {
    return base.copy_(put_in_copy(base, base_strides, sizes, strides, byte_offset, dtype, rest...));
  }
  put_in_view_(base, sizes, strides, byte_offset, dtype, rest..., std::nullopt);
  return base;
}

template <class... Rest>
auto twin_of(Tensor (* /*functional*/)(const Tensor&, c10::SymIntArrayRef, c10::SymIntArrayRef,
                                       c10::SymIntArrayRef, c10::SymInt, std::string, Rest...)) {
  return &put_in_base_<Rest...>;
}

void describe_base(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size() - 1);
}

void describe_nothing(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  torch::jit::drop(*stack, op.schema().arguments().size());
}

void describe_copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  stack->emplace_back(empty_result(arguments[0].toTensor(), arguments[1].toSymIntVector(),
                                   arguments[5].toStringRef()));
}

}  // namespace

Tensor put_in_view(const Tensor& base, const Arguments& a) {
  using Sizes = c10::SymIntArrayRef;
  static const auto op = find_operator<Tensor(
      const Tensor&, Sizes, Sizes, Sizes, c10::SymInt, std::string, const Indices&, const Tensor&,
      std::string, bool, at::OptionalIntArrayRef, std::optional<int64_t>, bool, bool, bool,
      std::string, const MaybeTensor&, const MaybeTensor&, bool, bool, const at::Scalar&)>(
      "pypto::_put_in_view");
  const Tensor& view = a.self;
  TORCH_CHECK_NOT_IMPLEMENTED(view.is_conj() == base.is_conj() && view.is_neg() == base.is_neg(),
                              "input is a conjugate or negative view that is also unfolded or "
                              "overlaps itself; a write into that cannot be compiled");
  // Inductor cannot compute with a storage offset, so the distance becomes a constant.
  const c10::SymInt distance = view.sym_storage_offset() * view.element_size() -
                               base.sym_storage_offset() * base.element_size();
  return with_flags(a.options, [&](auto... flags) {
    return op.call(base, base.sym_strides(), view.sym_sizes(), view.sym_strides(),
                   distance.guard_int(__FILE__, __LINE__), name_of(view.scalar_type()), a.indices,
                   a.values, std::string(reduce_of(a.options.update).value_or("")),
                   a.options.update.include_self, flags..., name_of(a.options.accumulate_dtype),
                   maybe(a.options.values_index), maybe(a.options.values_scale), /*wraps=*/true,
                   /*values_wrap=*/true, /*alpha=*/1);
  });
}

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  using c10::DispatchKey;
  using torch::CppFunction;
  const std::string rest =
      "SymInt[] sizes, SymInt[] strides, SymInt byte_offset, str dtype, Tensor?[] indices, "
      "Tensor values, str reduce, bool include_self, int[]? tile_shape, int? view_shape, "
      "bool strict, bool skip_out_of_bounds, bool unique_indices, str accumulate_dtype, "
      "Tensor? values_index, Tensor? values_scale, bool wraps, bool values_wrap, Scalar alpha=1";
  m.def(("_put_in_view_(Tensor(a!) base, " + rest + ", Tensor? view=None) -> ()").c_str());
  m.def(("_put_in_view(Tensor base, SymInt[] base_strides, " + rest + ") -> Tensor").c_str());
  m.def(("_put_in_view_.base(Tensor(a!) base, SymInt[] base_strides, " + rest + ") -> Tensor(a!)")
            .c_str());
  const auto add = [&](const char* name, DispatchKey key, auto kernel) {
    m.impl(name, torch::dispatch(key, std::move(kernel)));
  };
  add("_put_in_view_", DispatchKey::CompositeExplicitAutograd, TORCH_FN(put_in_view_));
  add("_put_in_view_", DispatchKey::Meta, CppFunction::makeFromBoxedFunction<describe_nothing>());
  for (const auto key : {DispatchKey::Autograd, DispatchKey::Conjugate, DispatchKey::Negative}) {
    add("_put_in_view_", key, CppFunction::makeFallthrough());
    add("_put_in_view_.base", key, CppFunction::makeFallthrough());
  }
  add("_put_in_view_.base", DispatchKey::CompositeExplicitAutograd, twin_of(put_in_copy));
  add("_put_in_view_.base", DispatchKey::Meta, CppFunction::makeFromBoxedFunction<describe_base>());
  add("_put_in_view", DispatchKey::CompositeExplicitAutograd, taking_empty_lists<put_in_copy>());
  add("_put_in_view", DispatchKey::Meta, CppFunction::makeFromBoxedFunction<describe_copy>());
}

}  // namespace pypto
