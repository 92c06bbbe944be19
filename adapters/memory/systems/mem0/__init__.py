"""Mem0: the library, the platform and the self-hosted server."""
