"""Console output, tables, plots and HTML reports."""
