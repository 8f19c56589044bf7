// What lies between an operator and the GEMM kernels: rows times weights of one format, a block at a time. Matrices,
// direct convolutions and recurrences divide their work and call this, and know nothing of the format.
#pragma once

#include "ops/epilogue.h"
#include "ops/product/panels.h"

namespace armops {

// A matrix of `depth` rows for each group of the layout.
struct Weights {
  DType type = {};  // Before they were prepared.
  Index depth = 0;  // Without the padding that the layout may add.
  PanelLayout layout = {};
  Channels scales = {};  // For each output of each group, if the format has them apart.
  bool fast_math = false;
  Index row_stride = 0, column_stride = 0;  // Of weights that are not prepared.
};

struct ProductRequest {
  Weights weights;
  DType rows;  // As the caller has them.
  bool has_strided_rows = false;
  // The caller may choose the rest once it knows the Abilities.
  DType output = DType::kFloat32;
  std::optional<DType> addend = {};
  Index block_columns = weights.layout.outputs, block_depth = weights.depth;  // The most in one block.
};

struct Abilities {
  enum class Blocking {
    kNone,      // It takes all of the depth at once, and an addend and an output of any type.
    kOptional,  // Its sums are float32, and it can add to those of an earlier part of the depth.
    kRequired,  // The same, but it copies the weights of each block.
  };

  const GemmKernel& kernel;
  DType row_type;  // What the kernel reads.
  Blocking blocking;
  bool adds_bias, adds_residual;

  bool must_stage(const ProductRequest& request) const { return request.rows != row_type || request.has_strided_rows; }
};

// The rows of some blocks, as the kernel reads them.
struct StagedRows {
  const void** pointers;
  std::byte* memory;
  Index count;
};

// args.c = epilogue(args.a @ weights[group][from first_depth][from first_column] + args.bias + args.addend).
struct ProductBlock {
  GemmArgs args;             // The product sets b and its strides.
  const std::byte* weights;  // The first of all.
  Index group;               // For weights that are not prepared, the offset of the matrix in elements.
  Index first_column, first_depth = 0;
  Index first_channel = 0;  // Among the epilogue's slopes.
  const std::byte* staged = nullptr;
  const std::byte* precomputed = nullptr;
};

// Like an Op, it holds no addresses, and any threads may use it at once.
class Product {
 public:
  Product(const Kernels& kernels, const ProductRequest& request, const Abilities& abilities);
  virtual ~Product() = default;

  const GemmKernel& kernel() const { return abilities_.kernel; }
  bool stages_rows() const { return abilities_.must_stage(request_); }

  // For `explain`: how its arithmetic is named, its name as a matrix product, and what multiplies a split's tasks.
  virtual const char* suffix() const { return ""; }
  virtual std::string algorithm(Index rows) const;
  virtual const char* isa(const Split&, Index /* threads */) const { return kernel().isa; }

  // The most rows in a block, where that many would suit float32.
  virtual Index max_rows(Index usual) const { return usual; }
  // What a product costs whatever its rows, in rows' worth.
  virtual Index starting_rows() const { return tuning::kStartingRows; }
  virtual Overheads overheads() const;
  // A block's bias is padded to whole panels, in this type, unless the product holds the bias itself.
  virtual DType bias_type() const { return DType::kFloat32; }
  virtual bool holds_bias() const { return false; }

  // For blocks of at most that many rows.
  virtual Index staged_bytes(Index rows) const;
  virtual Index scratch_bytes(Index rows) const = 0;
  virtual Index precomputed_bytes(Index /*rows*/, bool /*is_kept*/) const { return 0; }

  // `memory` has the size that precomputed_bytes gave.
  virtual void precompute(const Operands&, const std::byte* /*weights*/, std::span<std::byte> /*memory*/) const {}
  // Takes `depth` columns of evenly spaced rows into those places. A caller whose rows need no staging may instead
  // point at them itself, in segments.
  virtual void stage(const Matrix& rows, Range places, Index depth, const StagedRows& staged) const;
  virtual void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const = 0;

 protected:
  const Weights& weights() const { return request_.weights; }
  Index first_panel(const ProductBlock& block) const {
    return block.group * weights().layout.group_panels() + block.first_column / kPanel;
  }

  const Kernels& kernels_;
  const ProductRequest request_;
  const Abilities abilities_;
};

struct ProductMaker {
  Abilities (*abilities)(const Kernels&, const ProductRequest&);
  std::unique_ptr<Product> (*make)(const Kernels&, const ProductRequest&);
};

}  // namespace armops
