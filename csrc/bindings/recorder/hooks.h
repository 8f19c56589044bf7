// What the recorder needs from Python. torch_armops/_frontends/recording/pending.py supplies it, and says what each is.
#pragma once

#include <vector>

#include "bindings/python.h"

namespace armops::recorder {

// clang-format off
#define ARMOPS_HOOKS(X)       \
  X(tensor_type)              \
  X(parameter_type)           \
  X(pending_type)             \
  X(size_type)                \
  X(device_type)              \
  X(enumeration_types)        \
  X(make_pending)             \
  X(count_weak_references)    \
  X(traits)                   \
  X(traits_of)                \
  X(marked)                   \
  X(is_marked)                \
  X(without_overrides)        \
  X(interferences)            \
  X(forward_autograd)         \
  X(is_forward_grad_enabled)  \
  X(is_inference_mode)        \
  X(default_dtype)            \
  X(count_modes)              \
  X(are_modes_enabled)
// clang-format on

// They are never released, since Python may be gone by then.
struct Hooks {
#define ARMOPS_MEMBER(name) PyObject* name = nullptr;
  ARMOPS_HOOKS(ARMOPS_MEMBER)
#undef ARMOPS_MEMBER

  void read(PyObject* source) {
#define ARMOPS_READ(name) name = attribute(source, #name).release();
    ARMOPS_HOOKS(ARMOPS_READ)
#undef ARMOPS_READ
  }
};

inline Hooks hooks;

// While it lives, no __torch_function__ sees this thread's calls.
class WithoutOverrides {
 public:
  WithoutOverrides() {
    if (spare().empty()) {
      const Object guard = call(hooks.without_overrides);
      guard_ = {attribute(guard.get(), "__enter__"), attribute(guard.get(), "__exit__")};
    } else {
      guard_ = std::move(spare().back());
      spare().pop_back();
    }
    call(guard_.enter.get());
  }
  WithoutOverrides(const WithoutOverrides&) = delete;
  ~WithoutOverrides() {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallNoArgs(guard_.exit.get()));
    PyErr_Restore(type, value, traceback);
    spare().push_back(std::move(guard_));
  }

 private:
  struct Guard {
    Object enter, exit;
  };
  // Making one of torch's guards takes longer than using it. The GIL guards these.
  static std::vector<Guard>& spare() {
    static auto& guards = *new std::vector<Guard>;
    return guards;
  }

  Guard guard_;
};

}  // namespace armops::recorder
