"""Flows as data: the spec, its types and expressions, the checker and the ways to write one."""
