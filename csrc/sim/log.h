// What the work given to the simulated device would cost a card's host.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

namespace pypto::sim {

enum class Cost { Launch, Wait, AiCpu };

// A wait raises while a graph is being captured, as on a card.
void note(Cost cost, const std::string& name);

// For one of PyTorch's operators, with its arguments on the stack.
void note(const c10::FunctionSchema& schema, const torch::jit::Stack& stack);

}  // namespace pypto::sim
