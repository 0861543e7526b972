"""What several methods share: fields in `base`, and plain functions in the other modules."""
