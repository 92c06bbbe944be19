"""BEAM (Tavakoli et al., 2025): its files, and the benchmark."""
