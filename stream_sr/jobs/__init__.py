"""Upscaling of files: one that may take hours (`recording`), many (`archive`), and on several machines (`cluster`)."""
