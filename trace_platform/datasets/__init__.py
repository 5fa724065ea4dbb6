"""Users' own tables: registering them, inserting rows, and describing them."""
