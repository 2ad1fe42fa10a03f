"""Adapters for agent frameworks. Import the one you need: `pydantic_ai` or `langchain`."""
