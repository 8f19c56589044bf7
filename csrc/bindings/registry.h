#pragma once

#include "bindings/schemas.h"
#include "operators/call.h"

namespace armops {

struct Registration {
  const char* name;
  const char* schema;
  Operator* plan;
};

constexpr Registration kOperators[] = {
    {"gemm", schema::kGemm, operators::gemm},
    {"conv2d", schema::kConv2d, operators::conv2d},
    {"winograd_conv2d", schema::kWinogradConv2d, operators::winograd_conv2d},
    {"depthwise_native", schema::kDepthwiseNative, operators::depthwise_native},
    {"_prepare_gemm", schema::kPrepareGemm, operators::prepare_gemm},
    {"_prepare_conv2d", schema::kPrepareConv2d, operators::prepare_conv2d},
    {"_gemm_prepared", schema::kGemmPrepared, operators::gemm_prepared},
    {"_conv2d_prepared", schema::kConv2dPrepared, operators::conv2d_prepared},
    {"_conv2d_int8", schema::kConv2dInt8, operators::conv2d_int8},
    {"_conv2d_chain", schema::kConv2dChain, operators::conv2d_chain},
    {"_linear_dynamic", schema::kLinearDynamic, operators::linear_dynamic},
    {"_pool2d", schema::kPool2d, operators::pool2d},
    {"_rescale", schema::kRescale, operators::rescale},
};

// Python can plan these too, but torch does not know them.
constexpr Registration kQueries[] = {
    {"layer", nullptr, operators::layer},
    {"layer_in_form", nullptr, operators::layer_in_form},
};

}  // namespace armops
