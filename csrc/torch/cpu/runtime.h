// What the CPU kernel takes from PyTorch: threads, memory and the choice of instruction set.
#pragma once

#include "core/cpu/job.h"
#include "cpu/threads.h"

namespace pypto::cpu {

using namespace core;

Runtime& torch_runtime();

// The best build that the processor and ATEN_CPU_CAPABILITY allow.
const Kernels& chosen_kernels();

}  // namespace pypto::cpu
