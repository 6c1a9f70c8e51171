"""The work of each command, as plain functions over a project."""
