"""What the notebooks share: the theme, page layouts, and saving. They do the plotting."""
