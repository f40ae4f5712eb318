"""Tokens to networks, with shapes and costs known without torch."""
