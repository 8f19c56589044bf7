// Reads Python's tensors through torch's stable ABI, which has no way of its own from the one to the other.
#pragma once

#include "bindings/python.h"
#include "bindings/torch.h"

namespace armops {

// Finds where a Python tensor keeps its at::Tensor, from a sample and its `_cdata`. The rest need this first.
void locate_tensors(PyObject* sample, const void* implementation);

// It lasts as long as the object.
AtenTensorHandle handle_of(PyObject* tensor);

// Refuses an object that is not a tensor.
PyObject* require_tensor(PyObject* object);

// A tensor's type, sizes and strides, and the memory that it lies in.
struct Placed {
  Tensor tensor;
  const std::byte* storage = nullptr;
  Index storage_bytes = 0, element_bytes = 0;

  bool overlaps(const std::byte* begin, Index bytes) const {
    return storage < begin + bytes && begin < storage + storage_bytes;
  }
};

// Whether `place` can describe it. It must not be nested.
bool is_dense_on_cpu(PyObject* tensor);

// It does not ask for writable memory, so the storage stays marked as copy-on-write.
Placed place(PyObject* tensor);

// Whether two tensors with the same sizes and strides hold the same bytes, from their first element to their last.
bool have_same_bytes(const Placed& a, const Placed& b);

}  // namespace armops
