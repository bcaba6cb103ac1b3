"""What any room may use: errors, redaction, the home folder, names, limits and processes."""
