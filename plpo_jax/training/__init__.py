"""The RL loop, supervised fine-tuning and evaluation."""
