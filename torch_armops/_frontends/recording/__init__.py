"""Deferred execution, for `accelerate`. The model's Python runs, and its tensor work is recorded until it is needed.

While the model runs (csrc/bindings/recorder/ has the hot path):
    recording.py     the torch function mode of one call
    functions.py     what each torch function may do to its arguments
    translation.py   one call as ATen operations, worked out once for each size
    shapes/          each operator's result, and whether it could fail
    pending.py       the tensors that have no values yet
    foreign.py       notices code that uses tensors without telling torch
    boxes.py         takes over torchvision's nms and roi_align
    pacing.py        stops recording a method that does not repay it

At a flush:
    structures.py    finds the program for a recording, and decides when it has earned one
    operations.py    the recording as a list of operations
    call_by_call.py  runs it until then
    pieces.py        cuts it up, so that a block that repeats is rewritten once
    variables.py     the sizes and numbers that vary
    graphs.py        a piece as a graph, through the rewrite
    linking.py       joins pieces into one program, and binds that to weights
    stages.py        divides a program that has much Python into a few stages, and runs them
    ahead.py         starts those on other threads while the Python goes on
    caches.py        lets a decoder's cache grow in place
    results.py       gives the pending tensors their values
"""
