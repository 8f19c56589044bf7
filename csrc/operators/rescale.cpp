#include "core/scratch.h"
#include "elementwise/relayout.h"
#include "operators/checks.h"

namespace armops {
namespace {

struct Request {
  Tensor input, other;
  Reals scales;
  Integers zero_points;
  Index type;
  bool channels_last;
  ActivationCode activation;
};

class RescaleCall final : public Call {
 public:
  RescaleCall(const Request& r, const Context& context) : request_(r), context_(context) {
    require(r.scales.size() == 3 && r.zero_points.size() == 3, "scales has ", r.scales.size(),
            " values and zero_points has ", r.zero_points.size(), "; each must have 3");
    check_range("dtype", r.type, 0);
    type = DType(r.type);
    args_.input_encoding = checked_encoding("input", r.input.type, r.scales[0], r.zero_points[0]);
    if (r.other.defined) args_.other_encoding = checked_encoding("other", r.other.type, r.scales[1], r.zero_points[1]);
    args_.output_encoding = checked_encoding("output", type, r.scales[2], r.zero_points[2]);
    const Activation activation = r.activation.checked();
    require(is_clamp(activation), "activation is not a clamp; it must be relu, relu6 or hardtanh");
    args_.clamp = clamp_of(activation);
    args_.count = checked_product("input", r.input.sizes);
    check_shape("other", r.other, r.input.sizes);
    require(!r.channels_last || r.input.rank() == 4, "input has shape ", r.input.sizes,
            "; for channels_last it must have 4 dimensions");
    sizes = r.input.sizes;
    strides = r.channels_last ? channels_last_strides(sizes) : contiguous_strides(sizes);
  }

  Summary summary() const override {
    return {"rescale",
            context_.kernels.single->isa,
            0,
            0,
            copy_bytes(request_.input) + copy_bytes(request_.other),
            request_.channels_last};
  }

  void run(std::byte* output, Launch launch) const override {
    const Index input_bytes = copy_bytes(request_.input);
    std::byte* scratch = reserve_scratch(input_bytes + copy_bytes(request_.other));
    const auto in_order = [&](const Tensor& tensor, std::byte* copy) {
      if (!copy_bytes(tensor)) return tensor.data;
      relayout(context_.kernels, tensor, strides, copy);
      return copy;
    };
    const std::byte* input = in_order(request_.input, scratch);
    const std::byte* other = in_order(request_.other, scratch + input_bytes);
    constexpr Index kTask = 16 * kKiB;
    const Team team{useful_threads(context_.threads, double(args_.count) / 4), launch, nullptr, 0};
    team.run(ceil_div(args_.count, kTask), [&](Index task, std::byte*) {
      const Index first = task * kTask;
      RescaleArgs args = args_;
      args.input = input + first * size_of(request_.input.type);
      args.other = other ? other + first * size_of(request_.other.type) : nullptr;
      args.output = output + first * size_of(type);
      args.count = lesser(kTask, args_.count - first);
      context_.kernels.movement->rescale(args);
    });
  }

 private:
  Index copy_bytes(const Tensor& tensor) const {
    const bool is_in_order = !tensor.defined || has_strides(sizes, tensor.strides, strides);
    return is_in_order ? 0 : round_up(args_.count * size_of(tensor.type), kCacheLine);
  }

  const Request& request_;
  const Context& context_;
  RescaleArgs args_ = {};
};

}  // namespace

void operators::rescale(Arguments& a, const Context& context, CallUser& user) {
  const Request request{a.tensor(), a.optional_tensor(),    a.reals(), a.integers(), a.integer(),
                        a.flag(),   ActivationCode::read(a)};
  user.use(RescaleCall(request, context));
}

}  // namespace armops
