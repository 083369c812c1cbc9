// The simulated NPU: a PrivateUse1 device whose memory is the host's. It has no kernel for our
// operators; those take the real NPU path. Everything else falls back to the CPU. Where torch_npu
// differs from the CPU in a way that has misled us, so does this.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <cstring>

#include "log.h"

namespace pypto::sim {
namespace {

using at::Tensor;

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* const data = c10::alloc_cpu(bytes);
    return {data, data, c10::free_cpu, c10::Device(kType, 0)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return c10::free_cpu; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

// One device with one stream, on which everything has finished by the time a call returns.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device) const override { return getDevice(); }
  c10::Device getDevice() const override { return {kType, 0}; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const override {
    return c10::Stream(c10::Stream::DEFAULT, getDevice());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeStream(const c10::Stream&) const override {}
  void synchronizeDevice(c10::DeviceIndex) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

// A CPU tensor on the same memory.
Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  Tensor alias = at::from_blob(
      tensor.data_ptr(), tensor.sizes(), tensor.strides(), [storage = tensor.storage()](void*) {},
      at::TensorOptions(tensor.dtype()), at::kCPU);
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

Tensor empty(c10::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device>, std::optional<bool>,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &allocator, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                     std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

const Tensor& resize_(const Tensor& self, c10::IntArrayRef size, std::optional<at::MemoryFormat>) {
  if (self.sizes() == size) return self;
  const c10::Storage& storage = self.storage();
  const size_t bytes =
      at::detail::computeStorageNbytesContiguous(size, self.element_size(), self.storage_offset());
  if (bytes > storage.nbytes()) {
    c10::DataPtr larger = allocator.allocate(bytes);
    if (storage.nbytes() > 0) std::memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  return self;
}

// The fallback's own copies are no part of what a card would do.
thread_local bool falling_back = false;

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  if (!falling_back) note(from.is_cpu() || to.is_cpu() ? Cost::Wait : Cost::Launch, "copy_");
  Tensor target = on_host(to);
  if (!to.is_cpu()) {
    // As torch_npu 2.9 does.
    target._set_conj(false);
    target._set_neg(false);
  }
  target.copy_(on_host(from));
  return to;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

// torch_npu 2.9 keeps no strides.
Tensor clone(const Tensor& self, std::optional<at::MemoryFormat> format) {
  if (format == at::MemoryFormat::Preserve) format.reset();
  return empty(self.sizes(), self.scalar_type(), {}, {}, {}, format).copy_(self);
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  note(op.schema(), *stack);
  const bool before = std::exchange(falling_back, true);
  const auto restore = c10::make_scope_exit([&] { falling_back = before; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

bool slot_is_free() {
  return !c10::impl::hasDeviceGuardImpl(kType) && !at::isPrivateUse1HooksRegistered();
}

// What is registered here lasts as long as the process.
void install() {
  TORCH_CHECK(slot_is_free(), "the PrivateUse1 device is taken");
  c10::SetAllocator(kType, &allocator);
  const c10::impl::DeviceGuardImplRegistrar registrar(kType, new Guard());
  at::RegisterPrivateUse1HooksInterface(new Hooks());

  const auto library = [](const char* name, c10::DispatchKey key) {
    static auto& all = *new std::vector<std::unique_ptr<torch::Library>>();
    all.push_back(
        std::make_unique<torch::Library>(torch::Library::IMPL, name, key, __FILE__, __LINE__));
    return all.back().get();
  };
  torch::Library& aten = *library("aten", c10::DispatchKey::PrivateUse1);
  aten.impl("empty.memory_format", empty);
  aten.impl("empty_strided", empty_strided);
  aten.impl("resize_", resize_);
  aten.impl("_copy_from", copy_from);
  aten.impl("_copy_from_and_resize", copy_from_and_resize);
  // The fallback writes back with it, also into a CPU tensor that had an index on the device.
  library("aten", c10::DispatchKey::CPU)->impl("_copy_from_and_resize", copy_from_and_resize);
  aten.impl("clone", clone);
  aten.impl("as_strided", at::native::as_strided_tensorimpl);
  aten.impl("view", at::native::view);
  aten.impl("_reshape_alias", at::native::_reshape_alias);
  aten.impl("unfold", at::native::unfold);
  aten.impl("view_as_real", at::native::view_as_real);
  aten.impl("view_as_complex", at::native::view_as_complex);
  library("_", c10::DispatchKey::PrivateUse1)
      ->fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
  // For operators with no derivative. Older releases of torch leave it to torch_npu.
  constexpr auto autograd = c10::DispatchKey::AutogradPrivateUse1;
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(autograd)) {
    library("_", autograd)->fallback(torch::autograd::basicAutogradNotImplementedFallback());
  }
  // copy_from deals with signs itself; the fallbacks would call it again without end.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library("aten", key)->impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pypto, m) {
  m.def("_sim_slot_is_free() -> bool", slot_is_free);
  m.def("_sim_install() -> ()", install);
  m.def("_sim_on_host(Tensor(a) tensor) -> Tensor(a)", on_host);
}

}  // namespace pypto::sim
