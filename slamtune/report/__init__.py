"""Presentation of a study: the progress display, plots, the dashboard and the HTML report."""
