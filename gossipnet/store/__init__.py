"""The results folder: its records and files, its one writer and its reader."""
