"""The stored form of a frozen module, and the files and pickles that hold it."""
