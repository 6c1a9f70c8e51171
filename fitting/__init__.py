"""Estimators and statistics: arrays in, arrays out."""
