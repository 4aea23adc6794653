"""Reading and writing video files. Start at `reader.Reader` and `writer.Writer`."""
