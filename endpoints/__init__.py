"""The one client for OpenAI-compatible endpoints, with its retries, limits and usage."""
