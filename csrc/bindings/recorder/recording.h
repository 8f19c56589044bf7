// The torch calls that one accelerated call has deferred. torch_armops/_frontends/recording/ has the rest.
#pragma once

#include <mutex>

#include "bindings/recorder/memo.h"
#include "bindings/recorder/numbering.h"
#include "bindings/recorder/signature.h"

namespace armops::recorder {

// As `Trait` in functions.py.
enum Trait {
  kMetadata = 1,
  kTranslatable = 2,
  kStarts = 4,
  kMayWrite = 8,
  kUnknown = 16,
  kReplaced = 32,
  kSeesStrides = 64
};
constexpr int kTraitBits = 8;  // Those above number the function.

Index traits_of(PyObject* function);

class Recording final : Known {
 public:
  Index calls_seen = 0;
  // Something that the recorder cannot see may write to an operand, so each goes through the owner's `protect`.
  bool is_watchful = false;
  // Once that many calls are recorded, the owner's `advance` is called, and gives the next such count.
  Index calls_to_advance = 0;

  // `owner` is the Python object that holds this, whose methods do all that is rare. `weights` and `copies` are
  // those of weights.py. `modes_below` torch function modes were there before the owner.
  Recording(PyObject* owner, std::shared_ptr<Memo> memo, Object weights, Object copies, Index modes_below);
  ~Recording();

  // Records the call, or else runs it. `keywords` may be null.
  Object handle(PyObject* function, PyObject* arguments, PyObject* keywords);
  // For a call that has not passed through torch's modes. Gives nothing unless it was recorded.
  Object try_to_record(PyObject* function, Index traits, PyObject* arguments, PyObject* keywords);

  // Calls a function that reads no values.
  static Object ask(Recording* recording, PyObject* function, Index traits, PyObject* arguments, PyObject* keywords);

  // Has the owner run what is recorded. Any thread may call it.
  void flush(PyObject* cause);
  bool is_empty() const { return calls_.empty(); }
  bool reads(const Placed& tensor) const;
  // During a flush: whether only the recording, and the list of inputs that it has handed over, hold that input.
  bool holds_alone(Index input) const;
  PyObject* owner() const { return owner_; }

  // The one that made a pending tensor, until it has given it its values.
  static Recording* of(PyObject* pending);

 private:
  struct Value {
    Object tensor;  // None if the call did not return it, or if a write has given the tensor another value.
    Result* result;
    Result* lender;         // Of the tensor, which goes back to it if nothing holds it. Null for the model's own.
    Index root;             // The value whose memory it shares, or itself.
    Index next_alias = -1;  // From a root, these lead through its views.
    Index earlier = -1;     // The last value before it that has the same `result`.
    bool has_shown_strides = false;  // Of a root, or of any of its views.
  };
  struct Input {
    Object given, read;  // They differ where a copy is read.
    bool is_weight;
    const std::byte* storage;
    Index storage_bytes;
  };
  struct Decision {
    Object result;
    Verdict verdict = Verdict::kRefuse;
  };
  class Lock;

  // Whether the model holds it, beside the recording.
  static bool is_held(const Object& tensor) { return tensor && Py_REFCNT(tensor.get()) > 1; }

  const std::string* find_pending(PyObject* tensor, Index& value) const override;
  bool is_nested(PyObject* tensor) const override;
  Kind kind_of_plain(PyObject* tensor, const Placed& place) const override;

  Decision decide(PyObject* function, Index traits, PyObject* arguments, PyObject* keywords, Index own_modes);
  bool is_plain_inference(Index own_modes, bool& is_inference) const;
  std::shared_ptr<Translation> translation_of(PyObject* function, PyObject* arguments, PyObject* keywords);
  Object property_of(PyObject* tensor, PyObject* name) const;
  bool can_record(const Translation& translation) const;
  Object record(const std::shared_ptr<Translation>& translation, Object target = {});
  Object record_in_place(const std::shared_ptr<Translation>& translation);
  Object tensor_for(Result& result);
  void note_strides_shown(PyObject* tensor);
  Object work(const std::vector<Index>& roots) const;
  void advance();
  void compute_held(PyObject* cause);
  Object unchanged_weight(const Operand& weight) const;
  Index input_for(const Operand& operand, bool is_weight);
  bool must_flush_for(Index traits) const;
  void run(PyObject* cause);
  void clear();

  PyObject* const owner_;
  const std::shared_ptr<Memo> memo_;
  const Object weights_, copies_;
  const Index modes_below_;

  // Held while recording and flushing, which may both release the GIL, but not while the model's own calls run.
  std::recursive_mutex mutex_;
  bool is_on_the_stack_ = false;  // Of torch's modes, during this call.
  bool is_busy_ = false;          // Then a finalizer or a signal handler has interrupted one of those.
  Signature signature_;
  std::shared_ptr<Translation> last_;

  bool is_inference_ = false;
  std::vector<std::shared_ptr<Translation>> calls_;
  std::vector<Value> values_;
  std::vector<Input> inputs_;
  Numbering pending_, input_numbers_, last_values_;  // The last by `Result`.
  bool must_settle_ = false;  // The owner has begun something that it must end, whatever becomes of the flush.
  // For each call, its form and then its operands: a value, or the complement of an input's number.
  std::vector<int32_t> structure_;
  std::string numbers_, weight_addresses_;
  double seconds_ = 0;
  Index input_bytes_ = 0;
};

class Recording::Lock {
 public:
  explicit Lock(Recording& recording) : recording_(recording) {
    if (!recording.mutex_.try_lock()) {
      PyThreadState* state = PyEval_SaveThread();
      recording.mutex_.lock();
      PyEval_RestoreThread(state);
    }
    is_nested = std::exchange(recording.is_busy_, true);
  }
  Lock(const Lock&) = delete;
  ~Lock() {
    recording_.is_busy_ = is_nested;
    recording_.mutex_.unlock();
  }

  bool is_nested;

 private:
  Recording& recording_;
};

}  // namespace armops::recorder
