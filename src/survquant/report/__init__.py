"""The report: tables, sentences and HTML. No statistics."""
