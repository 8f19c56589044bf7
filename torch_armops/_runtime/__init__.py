"""The frozen module, the programs that it runs, and the files that hold them."""
