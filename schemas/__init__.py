"""Pydantic models and declared table schemas."""
