#include "bindings/python_tensors.h"

#include <algorithm>
#include <cstring>

namespace armops {
namespace {

PyTypeObject* tensor_type = nullptr;
Index handle_offset = 0;

}  // namespace

// An at::Tensor is one pointer to its implementation, and a handle is the address of an at::Tensor.
void locate_tensors(PyObject* sample, const void* implementation) {
  constexpr Index kWordsToSearch = 2;
  const auto* words = reinterpret_cast<const void* const*>(sample + 1);
  const auto* found = std::find(words, words + kWordsToSearch, implementation);
  require(found != words + kWordsToSearch, "this torch lays out its Python tensors in a way that we do not know");
  handle_offset = reinterpret_cast<const char*>(found) - reinterpret_cast<const char*>(sample);
  tensor_type = Py_TYPE(sample);
}

AtenTensorHandle handle_of(PyObject* tensor) {
  return reinterpret_cast<AtenTensorHandle>(reinterpret_cast<char*>(tensor) + handle_offset);
}

PyObject* require_tensor(PyObject* object) {
  require(tensor_type && PyObject_TypeCheck(object, tensor_type),
          "an argument is of another type; it must be a tensor");
  return object;
}

bool is_dense_on_cpu(PyObject* tensor) {
  int32_t device, layout;
  check(aoti_torch_get_device_type(handle_of(tensor), &device) | aoti_torch_get_layout(handle_of(tensor), &layout));
  return device == aoti_torch_device_type_cpu() && layout == aoti_torch_layout_strided();
}

Placed place(PyObject* tensor) {
  const AtenTensorHandle handle = handle_of(tensor);
  int64_t rank, *sizes, *strides, offset, storage_bytes;
  int32_t type;
  const void* address;
  check(aoti_torch_get_dim(handle, &rank) | aoti_torch_get_sizes(handle, &sizes) |
        aoti_torch_get_strides(handle, &strides) | aoti_torch_get_dtype(handle, &type) |
        aoti_torch_get_storage_offset(handle, &offset) | aoti_torch_get_storage_size(handle, &storage_bytes) |
        torch_get_const_data_ptr(handle, &address));
  const Index element_bytes = Index(aoti_torch_dtype_element_size(type));
  // An empty tensor has no address, and one whose storage was freed has only its offset.
  const bool has_memory = storage_bytes && reinterpret_cast<Index>(address) > offset * element_bytes;
  std::byte* data = has_memory ? static_cast<std::byte*>(const_cast<void*>(address)) : nullptr;
  return {{true, data, DType(type), {sizes, size_t(rank)}, {strides, size_t(rank)}},
          has_memory ? data - offset * element_bytes : nullptr,
          has_memory ? storage_bytes : 0,
          element_bytes};
}

bool have_same_bytes(const Placed& a, const Placed& b) {
  const Tensor &x = a.tensor, &y = b.tensor;
  if (x.type != y.type || !std::ranges::equal(x.sizes, y.sizes) || !std::ranges::equal(x.strides, y.strides))
    return false;
  if (!x.data || !y.data || x.data == y.data) return x.data == y.data;
  Index last = 0;
  for (Index dim = 0; dim < x.rank(); ++dim) last += (x.sizes[dim] - 1) * x.strides[dim];
  return std::memcmp(x.data, y.data, (last + 1) * a.element_bytes) == 0;
}

}  // namespace armops
