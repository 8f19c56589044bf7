"""What `accelerate` puts into a model, and what runs its calls.

entries.py   stands in for a module's method, and decides whether a call may be captured
captures.py  decides which Python frames Dynamo captures, and bounds how often
backend.py   hands a captured graph to our rewrite and runtime
boxes.py     takes over torchvision's nms during a call
report.py    the rows of `explain`
"""
