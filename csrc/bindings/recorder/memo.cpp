#include "bindings/recorder/memo.h"

#include "bindings/recorder/hooks.h"

namespace armops::recorder {
namespace {

// Each takes under a kilobyte. A transformer needs about 25 translations for each size of its input.
constexpr size_t kMaxTranslations = 8'000;
constexpr Index kMaxUnusedTensors = 8'000;

std::string bytes_of(const Object& object) {
  char* bytes;
  Py_ssize_t size;
  checked(PyBytes_AsStringAndSize(object.get(), &bytes, &size));
  return {bytes, size_t(size)};
}

template <class Visit>
void for_each(PyObject* source, const char* name, Visit visit) {
  const Object tuple = attribute(source, name);
  for (Py_ssize_t i = 0; i < checked(PyTuple_Size(tuple.get())); ++i) visit(PyTuple_GetItem(tuple.get(), i));
}

Index integer_at(PyObject* source, const char* name) { return integer_of(attribute(source, name)); }

}  // namespace

bool is_untouched(PyObject* tensor) {
  return PyDict_Size(Object::from(PyObject_GenericGetDict(tensor, nullptr)).get()) == 0 &&
         integer_of(call(hooks.count_weak_references, tensor)) == 0;
}

Translation::Translation(PyObject* source) : verdict(Verdict(integer_at(source, "verdict"))) {
  if (verdict != Verdict::kRecord && verdict != Verdict::kRecordInPlace) return;
  form = attribute(source, "form");
  form_number = int32_t(integer_at(form.get(), "number"));
  numbers = bytes_of(attribute(source, "numbers"));
  for_each(source, "results", [&](PyObject* result) {
    results.push_back({attribute(result, "layout"),
                       bytes_of(attribute(result, "layout_bytes")),
                       integer_at(result, "root"),
                       attribute(result, "range"),
                       {},
                       {}});
  });
  for_each(source, "returned", [&](PyObject* item) { returned.push_back(checked(PyLong_AsLongLong(item))); });
  for_each(source, "weights", [&](PyObject* item) { weights.push_back(checked(PyLong_AsLongLong(item))); });
  for_each(source, "index_checks", [&](PyObject* item) {
    index_checks.push_back({integer_at(item, "operand"), integer_at(item, "lowest"), integer_at(item, "highest")});
  });
  packing = attribute(source, "packing");
  written = integer_at(source, "written");
  seconds = checked(PyFloat_AsDouble(attribute(source, "seconds").get()));
}

std::shared_ptr<Translation> Memo::find(const std::string& signature, Translation* before) const {
  for (size_t i = 0; before && i < std::size(before->successors); ++i) {
    if (auto successor = before->successors[i].lock(); successor && successor->signature == signature) return successor;
  }
  const auto found = translations_.find(signature);
  if (found == translations_.end()) return nullptr;
  if (before) before->successors[1] = std::exchange(before->successors[0], found->second);
  return found->second;
}

std::shared_ptr<Translation> Memo::add(const std::string& signature, PyObject* translation) {
  auto made = std::make_shared<Translation>(translation);
  decltype(translations_) dropped;  // Freeing a tensor may let another thread run, so that comes last.
  if (translations_.size() >= kMaxTranslations) {
    dropped.swap(translations_);
    unused_tensors_ = 0;
  }
  made->signature = signature;
  translations_.emplace(made->signature, made);
  return made;
}

Object Memo::take_tensor(Result& result) {
  if (result.unused.empty()) return call(hooks.make_pending, result.layout);
  Object tensor = std::move(result.unused.back());
  result.unused.pop_back();
  --unused_tensors_;
  return tensor;
}

void Memo::return_tensor(Result& result, Object tensor) {
  if (!is_untouched(tensor.get())) return;
  std::vector<std::vector<Object>> dropped;
  if (unused_tensors_ >= kMaxUnusedTensors) {  // Most are for sizes that are over.
    for (const auto& [signature, translation] : translations_) {
      for (Result& each : translation->results) dropped.push_back(std::exchange(each.unused, {}));
    }
    unused_tensors_ = 0;
  }
  result.unused.push_back(std::move(tensor));
  ++unused_tensors_;
}

}  // namespace armops::recorder
