"""The generated reference. Each page is a function that returns its blocks of Markdown."""
