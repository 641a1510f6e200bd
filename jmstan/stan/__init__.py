"""The Stan programs: their text, the checked contract for their data, and export to a folder."""
