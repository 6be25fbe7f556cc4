"""Cox models for many features at once, each in one lane of the processor's vectors."""
