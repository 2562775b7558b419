"""What an analysis does around a fit. Each module holds one step."""
