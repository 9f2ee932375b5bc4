"""The rewards that `wb.rewards` offers."""
