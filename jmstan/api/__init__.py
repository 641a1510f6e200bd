"""What users call. The work is done in the layers below."""
