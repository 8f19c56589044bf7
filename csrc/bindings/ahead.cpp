#include "bindings/ahead.h"

#include <pthread.h>

#include "cpu/own_threads.h"
#include "runtime/lane.h"

namespace armops {
namespace {

// After each of torch's operators, OpenMP's idle threads spin for milliseconds on the cores that the lane needs. GNU's
// stop that while it has more threads than CPUs, and a region here gives it a second team, until this thread ends.
void calm_torchs_threads() {
  launch_workers(2, [](Index, void*) {}, nullptr);
}

Lane* new_lane() { return new Lane(launch_on_own_threads, calm_torchs_threads); }

// It is never destroyed. A forked child has not got its thread, so it starts with one that is closed.
Lane* lane = new_lane();
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { lane = new_lane(); });

PyObject* open_lane(PyObject*, PyObject*) { return PyBool_FromLong(!are_threads_bound() && lane->open()); }

PyObject* wait_for_lane(PyObject*, PyObject*) {
  PyThreadState* state = PyEval_SaveThread();
  const bool has_succeeded = lane->wait();
  PyEval_RestoreThread(state);
  return PyBool_FromLong(has_succeeded);
}

PyObject* close_lane(PyObject*, PyObject*) {
  lane->close();
  return Py_BuildValue("");
}

PyMethodDef functions[] = {
    {"open_lane", open_lane, METH_NOARGS, "Whether it was free. It is then the caller's until close_lane."},
    {"wait_for_lane", wait_for_lane, METH_NOARGS, "Helps to finish the deferred stretches. False if one failed."},
    {"close_lane", close_lane, METH_NOARGS, "Drops the deferred stretches, once none is running."},
    {},
};

}  // namespace

void run_ahead(DeferredRun run) {
  lane->push([held = std::make_shared<const DeferredRun>(std::move(run))](Launch launch) {
    const std::span<std::byte* const> all(held->addresses);
    return !held->plan->run(all.first(held->given), all.subspan(held->given), launch, nullptr);
  });
}

void add_lane(PyObject* module) { checked(PyModule_AddFunctions(module, functions)); }

}  // namespace armops
