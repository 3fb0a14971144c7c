"""Streams of rows that can start at any position: what a chain of stages compiles to."""
