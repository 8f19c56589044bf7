"""Each front end turns a model into graphs for the rewrite, and knows no other."""
