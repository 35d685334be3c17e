"""Load cards from files, directories and stdin."""
