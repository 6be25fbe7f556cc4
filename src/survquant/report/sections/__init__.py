"""The sections of a report. Each `write(draft)` adds nothing where it does not apply."""
