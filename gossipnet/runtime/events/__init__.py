"""Asynchronous agents. Both runtimes use these, and add only how a message travels."""
