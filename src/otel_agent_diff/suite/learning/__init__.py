"""The stages of `learn`: `evidence`, `proposals`, then `selection` by `validation`."""
