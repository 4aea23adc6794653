"""One module per command. Each imports torch and av inside its function, so that `--help` stays quick."""
