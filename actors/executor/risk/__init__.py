"""Rating a call of a built-in tool. The rating is journalled, so these rules are free to change."""
