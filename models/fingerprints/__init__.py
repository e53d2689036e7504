"""The default model for sparse samples, paths and small radios: a learned match among training samples."""
