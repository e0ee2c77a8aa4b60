"""Durable orchestration for multi-agent AI systems."""
