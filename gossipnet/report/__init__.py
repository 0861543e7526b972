"""Figures, tables and one self-contained page for one or several results folders."""
