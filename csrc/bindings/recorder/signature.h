// One torch call as bytes: all that decides whether it can be deferred, and what it then gives.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "bindings/python_tensors.h"

namespace armops::recorder {

// As `Kind` in translation.py.
enum class Kind : char { kPending, kPlain, kWeight, kPartOfWeight };

struct Operand {
  PyObject* object;
  Kind kind;
  Index value = 0;    // Of a pending tensor, in its recording.
  Placed place = {};  // Of any other.
};

// What a recording knows about tensors.
class Known {
 public:
  // The value of a pending tensor and the bytes of its layout, or null if it is not this recording's.
  virtual const std::string* find_pending(PyObject* tensor, Index& value) const = 0;
  virtual bool is_nested(PyObject* tensor) const = 0;
  virtual Kind kind_of_plain(PyObject* tensor, const Placed& place) const = 0;

 protected:
  ~Known() = default;
};

template <class T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

class Signature {
 public:
  std::string bytes;
  std::vector<Operand> operands;  // Each tensor once, in the order that they come.
  bool is_opaque = false;         // An argument is of a kind that the recorder cannot see into.
  bool has_pending = false, has_weight = false, has_out = false;

  // `keywords` may be null.
  void read(const Known& known, PyObject* arguments, PyObject* keywords);

 private:
  void add(const Known& known, PyObject* argument, int depth);
  void add_tensor(const Known& known, PyObject* tensor);
  void add_text(PyObject* text);
};

}  // namespace armops::recorder
