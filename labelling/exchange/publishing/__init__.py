"""What goes out with an export: its data card, its citation, and what is withheld."""
