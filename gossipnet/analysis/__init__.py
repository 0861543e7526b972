"""What stored runs say: who reached a level first, on their network or on another."""
