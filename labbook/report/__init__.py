"""The report's sections, as blocks that become HTML, Markdown or LaTeX."""
