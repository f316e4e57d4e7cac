"""Model selection quality: train once (record), then replay scores and pruners offline (report)."""
