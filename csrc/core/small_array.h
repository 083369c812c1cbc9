#pragma once

#include <memory>

namespace pypto::core {

// Uninitialised room for some items, which allocates only beyond Usual of them.
template <class T, size_t Usual>
class SmallArray {
 public:
  explicit SmallArray(size_t size) : heap_(size > Usual ? new T[size] : nullptr) {}

  T* data() { return heap_ ? heap_.get() : within_; }
  const T* data() const { return heap_ ? heap_.get() : within_; }
  T& operator[](size_t i) { return data()[i]; }

 private:
  std::unique_ptr<T[]> heap_;
  T within_[Usual];
};

}  // namespace pypto::core
