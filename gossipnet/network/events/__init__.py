"""The clock of an asynchronous run. It decides what happens when, and holds no model."""
