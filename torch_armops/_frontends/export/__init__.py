"""From a model to a functional graph, with the conditions under which the two agree.

capture.py     exports a copy with every size free, or failing that the batch alone, or none
export.py      one run of `torch.export`
functional.py  looks through `reshape` and its like, then replaces in-place operators. Only a write that another tensor
               sees, or a higher-order operator, needs `run_decompositions`, which traces a second time
symbolic.py    answers the commonest fake operators directly, and gives up on sizes with too many terms
recurrent.py   keeps a recurrent layer from being unrolled, which would fix the sequence's length
watching.py    notes reads of strides, and gives Python the numbers that it reads from weights
encoders.py    writes out what `nn.TransformerEncoder` does with a nested tensor
sandbox.py     runs the model's Python on a copy (copies.py), and undoes what it does to the objects (objects.py) and
               variables (code.py) that it can reach
state.py       calls the model until no further place changes (changes.py). transcript.py labels tensors by how they
               were computed, which tells a cache from state. spies.py follows state and generators.py's numbers to
               their uses, and recorders.py reads whether a use only records
calls.py       finds whether the order of keywords, or the identity of inputs, counts
comparison.py  runs the graph beside the model, and measures a difference again with each operator rounded from float64
guards.py      reads the guards from the trace's symbolic sizes
freeze.py      calls the rewrite, and evaluates the constants once
"""
