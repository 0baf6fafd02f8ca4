"""One module for each file format that tables are read from."""
