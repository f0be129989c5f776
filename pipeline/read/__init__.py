"""Reading scenes and maps as users have them."""
