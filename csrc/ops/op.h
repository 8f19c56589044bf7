// An Op is a plan: made from shapes, types and the CPU, and holding no addresses. Making one checks the arguments, so
// the real operator, its fake, armops.plan and a stretch all refuse the same things in the same words.
#pragma once

#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "core/refusal.h"
#include "core/team.h"
#include "core/tensor.h"
#include "cpu/tuning.h"
#include "kernels/kernels.h"

namespace armops {

using Reals = std::span<const double>;

// Gives a call's arguments in the order of its schema. What it returns lives as long as it does, so an Op keeps none
// of it but numbers and slots.
class Arguments {
 public:
  virtual Tensor tensor() = 0;
  virtual Tensor optional_tensor() = 0;
  virtual std::vector<Tensor> tensors() = 0;
  virtual Index integer() = 0;
  virtual double real() = 0;
  virtual bool flag() = 0;
  virtual Integers integers() = 0;
  virtual Reals reals() = 0;

 protected:
  ~Arguments() = default;
};

// A window's path along one dimension.
struct Axis {
  Index input = 1, output = 1, kernel = 1, stride = 1, dilation = 1;
  Index padding = 0;  // Before the input.

  Index start(Index position) const { return position * stride - padding; }
  Index span() const { return (kernel - 1) * dilation + 1; }
  bool is_padded() const { return padding > 0 || start(output - 1) + span() > input; }

  // Outputs that are phases() apart read from one lattice of inputs, lattice() apart. On it the kernel is not
  // dilated, and has the stride lattice_stride().
  Index lattice() const { return kernel == 1 ? stride : dilation; }
  Index phases() const { return lattice() / std::gcd(stride, lattice()); }
  Index lattice_stride() const { return stride / std::gcd(stride, lattice()); }
};

// Says that any rows of an op's output can be made from a few rows of its operands, which lets a stretch run it in
// bands. The first operand is read through `rows`. Another of the output's rank has its rows, or one for all of them.
struct Locality {
  Index dim;  // Of the rows. Unless that is 0, dimension 0 is a batch of independent images.
  Axis rows;
  Index row_step = 1;  // Bands are best as multiples of this,
  Index min_rows = 1;  // and no thinner than this for each thread.
};

// Where one operand's elements lie in the output of an op that only moves them.
struct Piece {
  Index offset;
  Dims strides;
};

// The bits of a mask of slots.
constexpr uint64_t kEverySlot = ~uint64_t{0};
constexpr uint64_t bit_of(Slot slot) { return slot >= 0 && slot < 64 ? uint64_t{1} << slot : 0; }

// What an op can do with values that are float32 in the program, should a stretch store them in 16 bits.
struct Storage {
  uint64_t reads = 0;           // The operands that may be stored so,
  uint64_t rounds = 0;          // and those of them that it rounds to `only` in any case.
  bool writes = false;          // It takes the context's output type,
  bool writes_rounded = false;  // and its results have no more bits than `only`.
  bool moves = false;  // Instead, it only selects among its operands' values, and writes whichever type they all have.
  std::optional<DType> only = {};  // Otherwise it takes either 16-bit type.
};

struct Context {
  const Kernels& kernels;
  Index threads;
  tuning::ThreadCosts thread_costs = tuning::kPoolCosts;
  // The plan runs many times, so its precomputed data may hold whatever would otherwise be derived from weights on each
  // run.
  bool is_kept = false;
  // Output strides that would save a copy. An op takes them if it can write that way at full speed.
  Integers wanted_strides = {};
  // For an op with a locality that is given a band of its operands: the same dimension, and the rows to use there.
  std::optional<Locality> band = {};
  // Set if some of the op's values are stored in 16 bits. Their types in the program have then been checked already.
  std::optional<DType> output_type = {};

  // How many threads repay their cost, for work of that many cycles.
  Index useful_threads(double cycles) const;
  // The wanted strides if they keep that dimension adjacent, and otherwise `own`.
  Dims output_strides(Integers sizes, Index adjacent_dim, const Dims& own) const;
};

// The memory of one run.
struct Operands {
  std::byte* const* slots;
  std::byte* output;
  std::byte* precomputed;  // As `precompute` left it.
  std::byte* shared;       // Scratch for the whole team. Each thread's own comes with its task.
  Refusal* refusal = nullptr;

  std::byte* operator[](Slot slot) const { return slot == kNoSlot ? nullptr : slots[slot]; }
};

// An optional tensor with a value for each channel.
struct Channels {
  Slot slot = kNoSlot;
  DType type = DType::kFloat32;
  Index stride = 0;

  Channels() = default;
  explicit Channels(const Tensor& tensor)
      : slot(tensor.slot), type(tensor.type), stride(tensor.rank() ? tensor.strides.back() : 0) {}
  bool defined() const { return slot != kNoSlot; }
};

// What an op's precomputed data depends on, beyond its call and its size. An op leaves the fields that it has no use
// for.
struct PrecomputedKey {
  std::optional<DType> bias = {};  // The type that a padded bias has.
  bool rearranges_weights = false;
  int32_t form = 0;                          // Of weights that are prepared there.
  Index phases_down = 0, phases_across = 0;  // Of a transposed layer.

  bool operator==(const PrecomputedKey&) const = default;
};

struct Needs {
  Index threads = 1, thread_bytes = 0, shared_bytes = 0;
  // Plans of one call for different sizes share their precomputed data if both of these agree.
  Index precomputed_bytes = 0;
  PrecomputedKey precomputed_key = {};

  Index scratch_bytes() const {
    return round_up(shared_bytes, kCacheLine) + threads * round_up(thread_bytes, kCacheLine);
  }
  Team team(std::byte* scratch, Launch launch, Crew* crew = nullptr, FloatFlags* flags = nullptr) const {
    return {threads, launch, scratch + round_up(shared_bytes, kCacheLine), round_up(thread_bytes, kCacheLine),
            crew,    flags};
  }
};

struct Summary {
  std::string algorithm;
  const char* isa = "";
  Index form = 0, prepared_bytes = 0;
  bool channels_last = false;
  Split split = {};                      // The tasks that the threads share.
  double cycles = 0;                     // Estimated, on one thread.
  std::optional<DType> arithmetic = {};  // Of a product in 16 bits.
};

class Op {
 public:
  DType type;
  Dims sizes, strides;  // Of the output.
  Needs needs;

  virtual ~Op() = default;
  bool is_empty() const { return checked_product("the output", sizes) == 0; }

  virtual Summary summary() const = 0;
  virtual std::optional<Locality> locality() const { return {}; }
  virtual Storage storage() const { return {}; }
  // One for each operand, if the op only moves them. Such an op takes any wanted strides.
  virtual std::vector<Piece> pieces() const { return {}; }

  // The rest are only for an output that is not empty.
  // Reads the operands whose values were known at planning, and may refuse them. The team has no scratch.
  virtual void precompute(const Operands&, const Team&) const {}
  // Cannot fail. An index that it cannot use goes to the operands' refusal.
  virtual void run(const Operands& operands, const Team& team) const = 0;
};

// Each reads all of its arguments before it can throw, which lets the reader release them.
using MakeOp = std::unique_ptr<Op>(Arguments& arguments, const Context& context);

// Runs a plan that is not kept, on the calling thread's scratch. `flags` is null, or gets what the run raises.
void run_once(const Op& op, std::byte* const* slots, std::byte* output, const Context& context, Launch launch,
              FloatFlags* flags = nullptr);

}  // namespace armops
