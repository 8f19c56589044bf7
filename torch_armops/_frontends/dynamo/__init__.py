"""What the compile backend does with a graph that Dynamo has captured.

operators.py  puts our public operators into Dynamo's own graph
graphs.py     rewrites the functional graph, and runs it on our runtime
inductor.py   compiles the work that is left to torch, for the compile backend
whole.py      has Inductor compile all of a rewritten graph that our runtime cannot take
"""
