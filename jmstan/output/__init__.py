"""A fit as files: saved, reported, or handed to Stan and ArviZ."""
