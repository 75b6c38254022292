"""From prompts to scored groups of responses."""
