"""What `accelerate` puts into a model, and what runs its calls.

entries.py   stands in for a module's method, and decides whether a call may be captured
captures.py  decides which Python frames Dynamo captures, and bounds how often
graphs.py    rewrites a captured graph, and runs it on our runtime
watch.py     notices that weights have changed
report.py    the rows of `explain`
"""
