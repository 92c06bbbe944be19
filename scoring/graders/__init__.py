"""Graders: what turns an answer into a score, by a formula or by calls to a judge."""
