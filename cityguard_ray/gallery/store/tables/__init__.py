"""Read and write the rows of each table."""
