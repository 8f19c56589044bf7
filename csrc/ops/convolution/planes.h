// Depthwise convolution of NCHW images where they lie. A channel has too little arithmetic to repay two transposes.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

bool runs_on_planes(const Kernels& kernels, const ConvArgs& conv);

// It takes the depthwise form's weights, and is not a form of its own.
extern const ConvAlgorithm kPlanesAlgorithm;

// For a block whose columns are pixels, which all have that channel's slope.
Epilogue epilogue_of_plane(Epilogue epilogue, Index channel);

}  // namespace armops
