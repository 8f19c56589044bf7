// What Python's translation of each call has said, by the call's signature. One model's threads share it, under the
// GIL.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "bindings/python_tensors.h"

namespace armops::recorder {

// These are the classes of translation.py, which describes their members.
enum class Verdict { kRecord, kRun, kRunOnStandIns, kRefuse, kRecordInPlace };

struct Result {
  Object layout;
  std::string layout_bytes;
  Index root;
  Object range;
  std::vector<Object> unused;  // Pending tensors of this layout, since making one takes longer than recording a call.
  std::vector<std::pair<Object, Object>> answers;  // To questions without arguments, such as `shape`, by function.
};

// Whether the program has left nothing on a pending tensor, so that nobody could tell it from a new one.
bool is_untouched(PyObject* tensor);

struct IndexCheck {
  Index operand, lowest, highest;
};

struct Translation {
  static constexpr Index kNone = Index{1} << 31;  // Among the returned.

  Verdict verdict;
  Object form;
  int32_t form_number = 0;
  std::string numbers;
  std::vector<Result> results;
  std::vector<Index> returned, weights;
  Object packing;
  Index written = -1;
  std::vector<IndexCheck> index_checks;
  double seconds = 0;
  std::string signature;
  // Those of the last two calls that came after it. Most calls are one of them, and comparing is faster than hashing.
  std::weak_ptr<Translation> successors[2];

  explicit Translation(PyObject* source);
};

class Memo {
 public:
  // `before` is that of the call before, or null.
  std::shared_ptr<Translation> find(const std::string& signature, Translation* before) const;
  std::shared_ptr<Translation> add(const std::string& signature, PyObject* translation);

  // A pending tensor for the result, and back.
  Object take_tensor(Result& result);
  void return_tensor(Result& result, Object tensor);

 private:
  std::unordered_map<std::string_view, std::shared_ptr<Translation>> translations_;
  Index unused_tensors_ = 0;
};

}  // namespace armops::recorder
