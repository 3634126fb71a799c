"""Tables as people read them, and their Markdown and LaTeX forms."""
