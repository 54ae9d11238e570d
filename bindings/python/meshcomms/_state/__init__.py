"""The one reader of a state, for save, load, reshard, publish and pull. Nothing imports torch."""
