"""The commands and their options. Each imports what it needs, so that help is quick."""
