#include "expect.h"
#include "harness.h"
#include "layers.h"
#include "ops/unprepare.h"

namespace armops::test {
namespace {

DType any_weight_type() {
  return one_of({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8, DType::kUInt8});
}

Packing any_packing(DType type) {
  const Index packing = between(0, 2);
  return can_pack(type, packing) ? Packing(packing) : Packing{};
}

void expect_unprepared(const Array& prepared, const Array& weight) {
  const Dims dense = contiguous_strides(weight.sizes);
  for (const Machine& machine : every_machine()) {
    const Array plain = Array::allocate(weight.type, weight.sizes, Shape(dense.begin(), dense.end()));
    unprepare(*machine.kernels, prepared.tensor(), plain.tensor());
    expect_equal(plain, weight.values());
  }
}

const Suite kUnprepare("unprepare", [] {
  const bool is_depthwise = one_in(3);
  const LayerCase layer = LayerCase::random(is_depthwise ? Algorithm::kDepthwise : Algorithm::kDirect);
  const Array weight = Array::random(any_weight_type(), layer.weight());
  const Form form = is_depthwise ? Form{.kind = Form::kDepthwise} : Form{.packing = any_packing(weight.type)};
  const ArgumentList arguments{weight, layer.groups, Index(form.code())};
  expect_unprepared(any_machine().run(operators::prepare_convolution, arguments), weight);
});

}  // namespace
}  // namespace armops::test
