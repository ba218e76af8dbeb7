"""Loaders: who reads which windows when, the workers that read them, and the state that resumes it all."""
