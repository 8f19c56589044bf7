// What the bindings share of torch's stable ABI.
#pragma once

#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <memory>
#include <vector>

#include "bindings/threads.h"
#include "core/pages.h"
#include "core/tensor.h"

namespace armops {

namespace stable = torch::stable::detail;
using torch::stable::detail::to;

inline void check(AOTITorchError error) { require(error == 0, "a call to torch's stable ABI failed"); }

struct DeleteTensor {
  void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
};
using OwnedTensor = std::unique_ptr<AtenTensorOpaque, DeleteTensor>;

// Sharding and offloading libraries free a storage and keep its tensor.
inline std::byte* data_of(const OwnedTensor& tensor, Integers sizes) {
  const void* data;
  check(torch_get_const_data_ptr(tensor.get(), &data));
  require(data || element_count(sizes) == 0, "a tensor has shape ", sizes, ", but its storage has been freed");
  return static_cast<std::byte*>(const_cast<void*>(data));
}

// It lasts as long as the handle.
inline Tensor describe(const OwnedTensor& tensor) {
  int64_t rank, *sizes, *strides;
  int32_t type;
  const AtenTensorHandle handle = tensor.get();
  check(aoti_torch_get_dim(handle, &rank) | aoti_torch_get_sizes(handle, &sizes) |
        aoti_torch_get_strides(handle, &strides) | aoti_torch_get_dtype(handle, &type));
  const Integers shape(sizes, rank);
  return {true, data_of(tensor, shape), DType(type), shape, {strides, size_t(rank)}};
}

inline std::vector<OwnedTensor> take_tensors(StableIValue list) {
  std::vector<OwnedTensor> tensors;
  for (const AtenTensorHandle handle : to<std::vector<AtenTensorHandle>>(list)) tensors.emplace_back(handle);
  return tensors;
}

inline std::byte* writable_data_of(const OwnedTensor& tensor) {
  void* data;
  check(torch_get_mutable_data_ptr(tensor.get(), &data));
  return static_cast<std::byte*>(data);
}

inline OwnedTensor allocate(DType type, Integers sizes, Integers strides) {
  AtenTensorHandle handle;
  const AOTITorchError error = aoti_torch_empty_strided(Index(sizes.size()), sizes.data(), strides.data(),
                                                        int32_t(type), aoti_torch_device_type_cpu(), 0, &handle);
  require(error == 0, "could not allocate memory for an output of shape ", sizes);
  OwnedTensor tensor(handle);
  const Index bytes = element_count(sizes) * stored_size_of(type);
  if (bytes >= 2 * kLargePage) prefer_large_pages(writable_data_of(tensor), bytes);
  return tensor;
}

}  // namespace armops
