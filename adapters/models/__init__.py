"""Readers, judges, embedders and rerankers."""
