"""Single pictures: JPEG, PNG and their kin."""
