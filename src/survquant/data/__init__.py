"""The only code that sees raw input: files, formulas, outcomes and sample IDs."""
