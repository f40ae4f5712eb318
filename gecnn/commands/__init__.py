"""What each command does, with one module for each. cli.py declares their options."""
