"""Recognizers and next-best-view policies, with their training and evaluation."""
