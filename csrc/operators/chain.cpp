#include "operators/conv_call.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  Integers layers;
  Reals activations;
  Tensor residual;
  struct {
    Tensor prepared, bias;
  } links[kMaxLinks];
};

class ChainCall final : public Call {
 public:
  ChainCall(const Request& r, const Context& context) : count_(r.links[2].prepared.defined ? 3 : 2) {
    require(r.layers.size() == count_ * Layer::kIntegers && r.activations.size() == count_ * 2, "layers has ",
            r.layers.size(), " values and activations has ", r.activations.size(), "; for ", count_,
            " layers they must have ", count_ * Layer::kIntegers, " and ", count_ * 2);
    require(count_ == 3 || !r.links[2].bias.defined, "third_bias was given without third; it must be None");
    require(is_float(r.input.type), "input is ", r.input.type, "; it must be float32, float16 or bfloat16");
    type = r.input.type;
    for (size_t i = 0; i < count_; ++i) {
      ConvRequest request{};
      // The address only tells a real call from a planned one.
      request.input = i ? Tensor{true, r.input.data, type, sizes, strides} : r.input;
      request.prepared = r.links[i].prepared;
      request.bias = r.links[i].bias;
      request.activation_a = r.activations[2 * i];
      request.activation_b = r.activations[2 * i + 1];
      request.read_prepared(r.layers.subspan(i * Layer::kIntegers, Layer::kIntegers));
      if (i + 1 < count_) {
        request.layer.layout = Index(Layout::kChannelsLast);
      } else {
        request.residual = r.residual;
      }
      const ConvCall call(request, context);
      sizes = call.sizes;
      strides = call.strides;
      links_[i] = call.link();
      channels_last_ = call.is_channels_last();
    }
    if (!is_empty()) chain_.emplace(context.kernels, std::span(links_, count_), context.threads);
  }

  Summary summary() const override { return {"chain", "", 0, 0, chain_ ? chain_->buffer_bytes() : 0, channels_last_}; }
  void run(std::byte* output, Launch launch) const override { chain_->run(output, launch); }

 private:
  const size_t count_;
  Link links_[kMaxLinks];
  bool channels_last_ = false;
  std::optional<Chain> chain_;
};

}  // namespace

void operators::conv2d_chain(Arguments& a, const Context& context, CallUser& user) {
  const Request request{a.tensor(),
                        a.integers(),
                        a.reals(),
                        a.optional_tensor(),
                        {{a.tensor(), a.optional_tensor()},
                         {a.tensor(), a.optional_tensor()},
                         {a.optional_tensor(), a.optional_tensor()}}};
  user.use(ChainCall(request, context));
}

}  // namespace armops
