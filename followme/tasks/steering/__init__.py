"""Behavioural cloning: steering from one camera frame."""
