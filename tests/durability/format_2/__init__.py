"""Format 2, frozen: what version 0.2 stored, the programs that stored it, and their tests."""
