"""Conversion of files and other libraries' tables to DataFrames of cells. An export includes these modules."""
