// Non-maximum suppression of boxes.
#include <cmath>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/list.h"
#include "ops/suppress/kernels.h"

namespace armops {
namespace {

// A float exceeds the result just when it exceeds the value.
float rounded_down(double value) {
  const float nearest = float(value);
  return nearest > value ? std::nextafter(nearest, -kInfinity) : nearest;
}

class SuppressOp final : public Op {
 public:
  SuppressOp(const Tensor& boxes, double threshold, const Context& context)
      : kernels_(context.kernels), boxes_(boxes.slot) {
    check_type("boxes", boxes, DType::kFloat32);
    require(boxes.rank() == 2 && boxes.sizes[1] == 4, "boxes has shape ", boxes.sizes, "; it must be [N, 4]");
    check_range("the number of boxes", boxes.sizes[0], 0);
    type = DType::kUInt8;
    sizes = {boxes.sizes[0]};
    strides = {1};
    args_.count = sizes[0];
    args_.box_stride = boxes.strides[0];
    args_.side_stride = boxes.strides[1];
    args_.threshold = rounded_down(threshold);
    needs.shared_bytes = ceil_div(args_.count, kPanel) * sizeof(BoxGroup);
  }

  Summary summary() const override { return {.algorithm = "suppress", .isa = kernels_.single->gemm.isa}; }

  // Each box depends on all before it, so one thread takes them.
  void run(const Operands& operands, const Team&) const override {
    SuppressArgs args = args_;
    args.boxes = buffer_at<float>(operands[boxes_], 0);
    args.kept = buffer_at<BoxGroup>(operands.shared, 0);
    args.keeps = buffer_at<uint8_t>(operands.output, 0);
    kernels_for<SuppressKernel>(kernels_.vectors).run(args);
  }

 private:
  const Kernels& kernels_;
  Slot boxes_;
  SuppressArgs args_ = {};
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor boxes = arguments.tensor();
  return std::make_unique<SuppressOp>(boxes, arguments.real(), context);
}

}  // namespace

// For boxes of (left, top, right, bottom), best first: 1 for each whose intersection over union with every kept one
// before it is at most the threshold, and 0 for the others.
const Operator operators::suppress{"_suppress(Tensor boxes, float threshold) -> Tensor", make};

}  // namespace armops
