"""Each source of images to one prepared file, with fixed splits and a fingerprint."""
