// Loads the library as any C++ program would, and calls the operator on a stack of IValues.
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>

#include "expect.h"

namespace {

using Indices = c10::List<std::optional<at::Tensor>>;

c10::OperatorHandle find(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

// A boxed call has to supply the defaults too.
torch::jit::Stack stack_for(const c10::OperatorHandle& op, torch::jit::Stack given) {
  const auto& arguments = op.schema().arguments();
  while (given.size() < arguments.size()) given.push_back(*arguments[given.size()].default_value());
  return given;
}

void calls_drain_the_stack() {
  const at::Tensor x = at::zeros({2, 3});
  const at::Tensor index = at::tensor({2, 2});
  const at::Tensor values = at::arange(4, at::kFloat).reshape({2, 2}).clone();
  const at::Tensor expected = at::tensor({0.f, 0.f, 1.f, 0.f, 0.f, 5.f}).view({2, 3});
  const auto counts = [&] {
    return std::tuple(x.use_count(), index.use_count(), values.use_count());
  };
  const auto before = counts();
  const auto push = [&](const c10::OperatorHandle& op) {
    return stack_for(op, {x, Indices({std::nullopt, index}), values, true});
  };

  const auto functional = find("pypto::index_put");
  torch::jit::Stack stack = push(functional);
  functional.callBoxed(stack);
  EXPECT(stack.size() == 1 && stack[0].toTensor().equal(expected) && x.sum().item<float>() == 0);

  const auto in_place = find("pypto::index_put_");
  stack = push(in_place);
  EXPECT(stack[0].isTensor() && stack[1].isList() && stack[1].toListRef()[0].isNone() &&
         stack[3].isBool());
  EXPECT(counts() != before);
  in_place.callBoxed(stack);
  EXPECT(stack.empty() && x.equal(expected) && counts() == before);

  stack = push(in_place);
  stack[2] = 1.5;
  std::string error;
  try {
    in_place.callBoxed(stack);
  } catch (const c10::Error& refusal) {
    error = refusal.what_without_backtrace();
  }
  stack.clear();
  EXPECT(error.find("Expected Tensor but got Double") != std::string::npos);
  EXPECT(x.equal(expected) && counts() == before);
}

void calls_work_inside_a_parallel_region() {
  at::set_num_threads(2);
  const auto op = find("pypto::index_put_");
  const at::Tensor index = at::arange(20000).remainder(100);
  const at::Tensor values = at::ones({20000, 64});
  const at::Tensor tables[] = {at::zeros({100, 64}), at::zeros({100, 64})};
  at::parallel_for(0, 2, 1, [&](int64_t begin, int64_t /*end*/) {
    EXPECT(at::in_parallel_region());
    torch::jit::Stack stack = stack_for(op, {tables[begin], Indices({index}), values, true});
    op.callBoxed(stack);
  });
  for (const at::Tensor& table : tables) EXPECT(table.eq(200).all().item<bool>());
}

}  // namespace

int main(int count, char** arguments) {
  EXPECT(count == 2 && dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL));
  EXPECT(!dlsym(RTLD_DEFAULT, "Py_Initialize"));
  calls_drain_the_stack();
  calls_work_inside_a_parallel_region();
  std::puts("ok");
}
