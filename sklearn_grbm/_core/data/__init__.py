"""Reading rows in batches, and the map between the user's columns and the visible units."""
