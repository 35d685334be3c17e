"""Detect the files that were added, modified or deleted in a directory, by content.

Nothing is written to the directory or its repository. Paths are absolute and of type `bytes`; the path of a directory
ends in a slash, except where it is an entry of its parent.
"""
