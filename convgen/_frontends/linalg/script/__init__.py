"""Transform scripts: `writing` makes one of a blueprint, and `reading` a blueprint of its loops."""
