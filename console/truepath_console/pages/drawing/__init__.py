"""Geometry for the SVG drawings. The markup is in templates/drawings.html."""
