"""An OpenAI-compatible worker on torch and transformers, in a process of its own."""
