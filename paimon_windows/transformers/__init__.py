"""Hugging Face's `Trainer` on windows. It needs the `[transformers]` extra."""

from .trainer import WindowTrainer

__all__ = ["WindowTrainer"]
