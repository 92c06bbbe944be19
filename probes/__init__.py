"""`rank` and `probe`, which try a store on single facts instead of conversations."""
