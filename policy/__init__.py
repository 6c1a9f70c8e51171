"""Diagnostics and decision rules, shared by training and production."""
