// The operators without torch. Making a Call checks the arguments and plans; the real operator then runs it, and the
// fake one and armops.plan only read it. So all three refuse the same things in the same words.
#pragma once

#include <string>
#include <string_view>

#include "core/team.h"
#include "core/tensor.h"
#include "kernels/table.h"

namespace armops {

using Reals = std::span<const double>;

// Gives a call's arguments in the order of its schema. What it returns lives as long as it does.
class Arguments {
 public:
  virtual Tensor tensor() = 0;
  virtual Tensor optional_tensor() = 0;
  virtual Index integer() = 0;
  virtual double real() = 0;
  virtual bool flag() = 0;
  virtual Integers integers() = 0;
  virtual Reals reals() = 0;

 protected:
  ~Arguments() = default;
};

struct Context {
  const Kernels& kernels;
  Index threads;
};

struct Summary {
  std::string algorithm;
  const char* isa = "";
  Index form = 0, prepared_bytes = 0, scratch_bytes = 0;
  bool channels_last = false;
  Split split = {};
};

class Call {
 public:
  DType type;
  Dims sizes, strides;  // Of the output.

  bool is_empty() const { return checked_product("the output", sizes) == 0; }
  virtual Summary summary() const = 0;
  // Only for an output that is not empty.
  virtual void run(std::byte* output, Launch launch) const = 0;

 protected:
  ~Call() = default;
};

// A call lives on its operator's stack, so it is handed to this.
class CallUser {
 public:
  virtual void use(const Call& call) = 0;

 protected:
  ~CallUser() = default;
};

// Each reads all of its arguments before it can throw, which lets the reader release them.
using Operator = void(Arguments& arguments, const Context& context, CallUser& user);

namespace operators {

// bindings/schemas.h has their arguments.
Operator gemm, prepare_gemm, gemm_prepared, linear_dynamic;
Operator conv2d, winograd_conv2d, depthwise_native, prepare_conv2d, conv2d_prepared, conv2d_int8, conv2d_chain;
Operator pool2d, rescale;

// For planning only. (input, weight, layer) finds the form to prepare, and (input, weight type, layer, form) how
// that form would be used.
Operator layer, layer_in_form;

}  // namespace operators
}  // namespace armops
