"""Readers that turn dataset files into arrays and scene records, with one module per format."""
