"""Inference at two sites: weights kept in step, and HAProxy in front."""
