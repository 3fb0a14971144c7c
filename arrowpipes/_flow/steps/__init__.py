"""The steps behind the stages that change values or columns."""
