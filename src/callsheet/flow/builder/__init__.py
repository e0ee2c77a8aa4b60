"""Traces a Python function into the document that a flow file would hold."""
