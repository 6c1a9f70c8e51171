"""Ranking windows, and measuring the teacher with second opinions and forks."""
