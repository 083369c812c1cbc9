// Runs an AOTInductor package as a C++ server would: package_test LIBRARY PACKAGE.
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>

int main(int /*count*/, char** words) {
  if (!dlopen(words[1], RTLD_NOW)) return std::fprintf(stderr, "%s\n", dlerror()), 1;
  torch::inductor::AOTIModelPackageLoader model(words[2]);
  const at::Tensor index = at::tensor({2, -1, 2, 0}, at::kLong);
  const at::Tensor sums = model.run({at::zeros({3}), index, at::ones({4})})[0];
  for (int64_t i = 0; i < 3; ++i) std::printf("%g ", sums[i].item<double>());
}
